// PTX's types, such as `.f32` and `.bf16x2`.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ferrule {

struct DataType {
  enum class Class : std::uint8_t { Bits, Unsigned, Signed, Float, Predicate };
  /// Without its dot.
  std::string_view name;
  Class category = Class::Bits;
  /// Of all lanes together.
  unsigned bits = 0;
  unsigned lanes = 1;

  static std::optional<DataType> named(std::string_view name);
  static DataType untyped(unsigned bits);

  bool is_signed() const { return category == Class::Signed; }
  bool is_float() const { return category == Class::Float; }
  bool is_integer() const { return !is_float() && lanes == 1; }
  /// f32 or f64, which LLVM computes exactly as PTX does.
  bool is_native_float() const { return name == "f32" || name == "f64"; }
  /// f16 for f16x2.
  DataType lane() const;
};

} // namespace ferrule
