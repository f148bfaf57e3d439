// How a tensor core adds up one element of a product. The ISA leaves that open, and this is what an H100 does.
//
// The products are exact. They and the addend are aligned to the largest exponent among them, cut off 25 bits after
// that one's point, and then summed exactly. A product's exponent is the sum of its factors', without normalising.
// With 8-bit floats only 13 bits are kept, of the terms and of a sum in f32.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace ferrule::cpu {

struct Term {
  Term() = default;
  /// `smallest_normal` is that of the type that the value came in.
  Term(double value, double smallest_normal) : value(value) {
    const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & 0x7ff0'0000'0000'0000);
    if (value != 0) scale = std::max(power, smallest_normal);
  }

  double value = 0;
  /// Two to the power of the exponent, or zero for a zero.
  double scale = 0;
};

/// Before it is rounded to the result's type.
template <unsigned Bits> double sum_with_bits(std::span<const Term> left, std::span<const Term> right, Term addend) {
  double plain = addend.value;
  double largest = std::max(addend.scale, 0x1p-133);
  for (std::size_t k = 0; k < left.size(); ++k) {
    plain += left[k].value * right[k].value;
    largest = std::max(largest, left[k].scale * right[k].scale);
  }
  if (!std::isfinite(plain)) return plain;
  const double in_units = double{1 << Bits} / largest;
  auto units = static_cast<std::int64_t>(addend.value * in_units);
  for (std::size_t k = 0; k < left.size(); ++k)
    units += static_cast<std::int64_t>(left[k].value * right[k].value * in_units);
  return static_cast<double>(units) / in_units;
}

constexpr auto aligned_sum = sum_with_bits<25>;
constexpr unsigned float8_sum_bits = 13;

inline double short_sum(std::span<const Term> left, std::span<const Term> right, Term addend) {
  const auto sum = std::bit_cast<std::uint64_t>(sum_with_bits<float8_sum_bits>(left, right, addend));
  return std::bit_cast<double>(sum >> (52 - float8_sum_bits) << (52 - float8_sum_bits));
}

/// As an f32. It rounds towards zero, but overflows to infinity. A zero has no sign.
inline std::uint32_t encode_sum(double value) {
  const auto nearest = static_cast<float>(value);
  const bool went_up = std::abs(nearest) > std::abs(value) && std::abs(value) < 0x1p128;
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(nearest) - (went_up ? 1 : 0);
  return std::isnan(value) ? 0x7fffffff : bits == 0x80000000 ? 0 : bits;
}

/// For f64, and for integers, whose sums a double holds exactly.
inline double fused_sum(std::span<const Term> left, std::span<const Term> right, Term addend) {
  double sum = addend.value;
  for (std::size_t k = 0; k < left.size(); ++k) sum = std::fma(left[k].value, right[k].value, sum);
  return sum;
}

} // namespace ferrule::cpu
