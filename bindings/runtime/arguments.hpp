// What a caller passes to a kernel. An argument owns nothing, so that a launch allocates nothing.
#pragma once

#include "bindings/runtime/backend.hpp"

namespace ferrule {

/// The one instance of each scalar type, by whose address it is recognised at once.
const Type& scalar_type(Scalar scalar);

/// For an array whose place the launch is to ask the driver for.
constexpr Place unknown_place = -2;

struct Argument {
  enum class Kind : std::uint8_t {
    NotGiven,
    /// For an `optional` array.
    None,
    Integer,
    Real,
    /// A value that already has its bytes, such as a struct, at `address` in host memory.
    Bytes,
    Array,
  };

  static Argument of(Integer integer) { return {.kind = Kind::Integer, .integer = integer}; }
  static Argument of(double real) { return {.kind = Kind::Real, .real = real}; }
  static Argument bytes(const Type& type, const void* data) {
    return {.kind = Kind::Bytes, .type = &type, .size = type.size, .address = address_of(data)};
  }
  static Argument array(Place place, std::uint64_t address, const Type& element, std::span<const std::int64_t> shape) {
    return {.kind = Kind::Array,
            .place = place,
            .type = &element,
            .size = element.size,
            .address = address,
            .shape = shape};
  }

  Kind kind = Kind::NotGiven;
  bool is_writable = true;
  Place place = on_host;
  double real = 0;
  Integer integer = 0;
  /// Of the bytes, or of an element. Null where only the size is known.
  const Type* type = nullptr;
  std::uint64_t size = 0;
  std::uint64_t address = 0;
  std::span<const std::int64_t> shape;
  /// In elements. Null means dense and row-major.
  const std::int64_t* strides = nullptr;
};

/// The sizes that the caller gives where the contract has no clause, and how the kernel is to run.
struct LaunchOptions {
  std::optional<std::int64_t> grid;
  std::optional<std::int64_t> block;
  std::optional<std::int64_t> shared;
  /// Asks for a checked launch: see docs/checked-runs.md.
  bool is_checked = false;
  /// What a caller has worked out for itself: the grid's sizes, the block's, and the shared memory. The launch is
  /// refused if the contract gives others. Those that are negative are not compared.
  std::optional<std::array<std::int64_t, 7>> expected_shape;

  bool operator==(const LaunchOptions&) const = default;
};

/// The bits of a number as a scalar of `type`. Nothing if it is a float for an integer, or does not fit.
std::optional<std::uint64_t> encode_scalar(const Argument& number, const Type& type);

Integer decode_integer(std::string_view bytes, const Type& type);
std::string spell_scalar(std::string_view bytes, const Type& type);

/// "[3, 4]"
std::string spell_shape(std::span<const std::int64_t> sizes);

/// "the float 1.5"
std::string describe(const Argument& argument);

} // namespace ferrule
