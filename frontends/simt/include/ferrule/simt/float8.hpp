// The two 8-bit floats. They are for storage and for tensor cores: arithmetic converts them to float.
#pragma once

#include "core.hpp"

namespace ferrule::simt {

namespace detail {

/// Rounds to the nearest value with so many fraction bits, ties to even, and saturates at the largest finite one.
template <int FractionBits> constexpr uint8_t narrow_to_float8(float value) {
#if __CUDA_ARCH__ >= 890
  if (!__builtin_is_constant_evaluated())
    return uint8_t(FractionBits == 3 ? __nvvm_ff_to_e4m3x2_rn(0, value) : __nvvm_ff_to_e5m2x2_rn(0, value));
#endif
  constexpr int dropped = 23 - FractionBits;
  constexpr uint32_t bias = FractionBits == 3 ? 7 : 15;
  constexpr uint32_t largest = __builtin_bit_cast(uint32_t, FractionBits == 3 ? 448.0F : 57344.0F);
  const auto bits = __builtin_bit_cast(uint32_t, value);
  if ((bits & 0x7fffffff) > 0x7f800000) return 0x7f;
  const uint32_t sign = bits >> 24 & 0x80;
  const uint32_t size = simt::min(bits & 0x7fffffff, largest);
  if (size >= (128 - bias) << 23)
    return uint8_t(sign | (size - ((127 - bias) << 23) + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped);
  // The last bit of this float is worth the least subnormal, so adding to it rounds.
  constexpr uint32_t anchor = (128 - bias + dropped) << 23;
  return uint8_t(
      sign |
      (__builtin_bit_cast(uint32_t, __builtin_bit_cast(float, size) + __builtin_bit_cast(float, anchor)) - anchor));
}

/// An f16 holds every value of both.
template <int FractionBits> constexpr f16 widen_float8(uint8_t bits) {
  if constexpr (FractionBits == 2) return __builtin_bit_cast(f16, uint16_t(bits << 8));
#if __CUDA_ARCH__ >= 890
  if (!__builtin_is_constant_evaluated())
    return __builtin_bit_cast(f16, uint16_t(__builtin_bit_cast(uint32_t, __nvvm_e4m3x2_to_f16x2_rn(bits))));
#endif
  if ((bits & 0x7f) == 0x7f) return __builtin_bit_cast(f16, uint16_t{0x7fff});
  return __builtin_bit_cast(f16, uint16_t((bits & 0x80) << 8 | (bits & 0x7f) << 7)) * f16(256);
}

} // namespace detail

/// Up to 448, with no infinity.
class f8e4m3 { // NOLINT(readability-identifier-naming): like f16 and bf16
public:
  f8e4m3() = default;
  explicit constexpr f8e4m3(float value) : bits_(detail::narrow_to_float8<3>(value)) {}
  constexpr operator float() const { return detail::widen_float8<3>(bits_); }

private:
  uint8_t bits_;
};

/// Up to 57344.
class f8e5m2 { // NOLINT(readability-identifier-naming): like f16 and bf16
public:
  f8e5m2() = default;
  explicit constexpr f8e5m2(float value) : bits_(detail::narrow_to_float8<2>(value)) {}
  constexpr operator float() const { return detail::widen_float8<2>(bits_); }

private:
  uint8_t bits_;
};

namespace detail {

template <class T>
concept Float8 = __is_same(T, f8e4m3) || __is_same(T, f8e5m2);
/// What a contract calls a scalar.
template <class T>
concept Scalar = Number<T> || Float8<T>;

} // namespace detail
} // namespace ferrule::simt
