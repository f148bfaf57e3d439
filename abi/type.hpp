// Types with C layout, as deep as a contract, a source file, bitcode or PTX can state them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

enum class Scalar : std::uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F8E4M3, F8E5M2, F16, BF16, F32, F64 };
enum class ScalarClass : std::uint8_t { Boolean, Signed, Unsigned, Float };

struct ScalarInfo {
  Scalar scalar;
  std::string_view name;
  unsigned size;
  ScalarClass category;
  /// For floats: the stored bits of the significand.
  int fraction_bits = 0;
};
std::span<const ScalarInfo> all_scalars();
const ScalarInfo& info(Scalar scalar);
std::optional<Scalar> scalar_named(std::string_view name);
std::optional<Scalar> integer_scalar(std::uint64_t size, bool is_signed);

struct Field;

struct Type {
  enum class Kind : std::uint8_t {
    Void,
    Scalar,
    Pointer,
    Array,
    Struct,
    /// A scalar PTX parameter, which states its size and little else.
    Slot,
    /// Contents unknown: a union, or a byte array in PTX.
    Bytes,
  };

  Kind kind = Kind::Void;
  std::uint64_t size = 0;
  std::uint64_t align = 1;
  Scalar scalar = Scalar::Bool;
  /// An integer that may be signed or not, as in bitcode. Of a Slot: it holds an integer or an address.
  bool signless = false;
  /// Of a Pointer: what it points to is const.
  bool to_const = false;
  /// Of a Pointer: the alignment that a contract promises. Zero where no contract speaks.
  std::uint64_t promised_align = 0;
  /// Of a Pointer or an Array. A pointer to Void points to anything.
  std::shared_ptr<const Type> element;
  std::string name;
  std::vector<Field> fields;

  static Type of(Scalar scalar);
  static Type signless_integer(std::uint64_t size);
  static Type pointer_to(Type pointee, bool to_const = false);
  static Type array_of(Type element, std::uint64_t count);
  static Type slot(std::uint64_t size, bool integral = false);
  static Type bytes(std::uint64_t size, std::uint64_t align);
  /// Gives `fields` their offsets by C's rules.
  static Type lay_out(std::string name, std::vector<Field> fields, bool packed = false, std::uint64_t min_align = 1);

  bool is(Kind other) const { return kind == other; }
  bool is(ScalarClass category) const { return kind == Kind::Scalar && info(scalar).category == category; }
  bool is_integer() const { return is(ScalarClass::Signed) || is(ScalarClass::Unsigned); }
  bool is_aggregate() const { return kind == Kind::Array || kind == Kind::Struct || kind == Kind::Bytes; }
  /// Of an Array.
  std::uint64_t count() const { return element->size == 0 ? 0 : size / element->size; }
};

struct Field {
  std::string name;
  Type type;
  std::uint64_t offset = 0;
};

constexpr std::uint64_t align_up(std::uint64_t value, std::uint64_t align) {
  return (value + align - 1) / align * align;
}

/// The scalars, pointers and opaque parts of `type` in address order, each named by its path: "position[2]".
std::vector<Field> leaves(const Type& type);

/// What a struct's declaration must say, beyond its fields, to get its layout.
struct LayoutAttributes {
  bool is_packed = false;
  /// Zero where it follows from the rest.
  std::uint64_t align = 0;
};
LayoutAttributes layout_attributes(const Type& type);

/// Larger types are refused in contracts, and opaque in source code.
constexpr std::uint64_t max_type_size = 1 << 20;

std::string to_string(const Type& type);

} // namespace ferrule
