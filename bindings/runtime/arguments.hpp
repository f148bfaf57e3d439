// What a caller passes to a kernel.
#pragma once

#include "abi/contract.hpp"

#include <variant>

namespace ferrule {

/// A view of memory on the device that the kernel runs on.
struct ArrayArgument {
  std::uint64_t address = 0;
  Type element;
  std::vector<std::int64_t> shape;
  /// In bytes.
  std::vector<std::int64_t> strides;
  bool writable = true;

  /// Row-major.
  static ArrayArgument dense(std::uint64_t address, Type element, std::vector<std::int64_t> shape);
  bool empty() const;
};

/// A value that already has its bytes, such as a struct.
struct TypedValue {
  Type type;
  std::string bytes;
};

struct NotGiven {};
/// For an `optional` array.
struct NoArray {};

using Argument = std::variant<NotGiven, NoArray, Integer, double, TypedValue, ArrayArgument>;

/// The bytes of a number as a scalar of `type`. Nothing if it is a float for an integer, or does not fit.
std::optional<std::string> encode_scalar(const Argument& number, const Type& type);

Integer decode_integer(std::string_view bytes, const Type& type);
std::string spell_scalar(std::string_view bytes, const Type& type);

/// "[3, 4]"
std::string spell_shape(const std::vector<std::int64_t>& sizes);

} // namespace ferrule
