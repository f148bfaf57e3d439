#include "bindings/runtime/arguments.hpp"

#include "abi/text.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace ferrule {
namespace {

std::string little_endian(std::uint64_t bits, std::uint64_t size) {
  std::string bytes;
  for (std::uint64_t index = 0; index < size; ++index) bytes += static_cast<char>(bits >> (8 * index));
  return bytes;
}

struct FloatFormat {
  explicit FloatFormat(const ScalarInfo& scalar)
      : fraction_bits(scalar.fraction_bits), bias((1 << (8 * scalar.size - fraction_bits - 2)) - 1),
        all_ones((std::uint64_t{1} << (8 * scalar.size - 1)) - 1),
        // e4m3 spends the codes of infinity on finite values, and keeps one for NaN.
        has_infinity(scalar.scalar != Scalar::F8E4M3),
        first_special(has_infinity ? all_ones >> fraction_bits << fraction_bits : all_ones) {}

  int fraction_bits;
  int bias;
  /// Every bit but the sign.
  std::uint64_t all_ones;
  bool has_infinity;
  std::uint64_t first_special;
};

double decode_float(std::uint64_t bits, const FloatFormat& format) {
  const auto [fraction_bits, bias, all_ones, has_infinity, first_special] = format;
  const std::uint64_t magnitude = bits & all_ones;
  const std::uint64_t exponent = std::max<std::uint64_t>(magnitude >> fraction_bits, 1);
  double value = std::ldexp(static_cast<double>(magnitude - ((exponent - 1) << fraction_bits)),
                            static_cast<int>(exponent) - bias - fraction_bits);
  if (magnitude >= first_special) value = has_infinity && magnitude == first_special ? INFINITY : NAN;
  return bits > all_ones ? -value : value;
}

/// Rounds to nearest, ties to even. Nothing if a finite value is too large.
std::optional<std::uint64_t> encode_float(double value, const FloatFormat& format) {
  const auto [fraction_bits, bias, all_ones, has_infinity, first_special] = format;
  const std::uint64_t sign = std::signbit(value) ? all_ones + 1 : 0;
  if (std::isnan(value)) return all_ones;
  if (std::isinf(value)) return has_infinity ? std::optional(sign | first_special) : std::nullopt;
  const int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
  // The significand's leading one carries into the exponent field, as does a round up to the next power of two.
  const auto significand =
      static_cast<std::uint64_t>(std::nearbyint(std::ldexp(std::fabs(value), fraction_bits - exponent)));
  const std::uint64_t magnitude = (static_cast<std::uint64_t>(exponent + bias - 1) << fraction_bits) + significand;
  return magnitude < first_special ? std::optional(sign | magnitude) : std::nullopt;
}

} // namespace

ArrayArgument ArrayArgument::dense(std::uint64_t address, Type element, std::vector<std::int64_t> shape) {
  std::vector<std::int64_t> strides(shape.size());
  auto stride = static_cast<std::int64_t>(element.size);
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return {address, std::move(element), std::move(shape), std::move(strides)};
}

bool ArrayArgument::empty() const { return std::ranges::find(shape, 0) != shape.end(); }

std::optional<std::string> encode_scalar(const Argument& number, const Type& type) {
  const auto* integer = std::get_if<Integer>(&number);
  const auto* real = std::get_if<double>(&number);
  if (type.is(ScalarClass::Float) && (integer != nullptr || real != nullptr)) {
    const auto bits =
        encode_float(real != nullptr ? *real : static_cast<double>(*integer), FloatFormat(info(type.scalar)));
    return bits ? std::optional(little_endian(*bits, type.size)) : std::nullopt;
  }
  if (integer == nullptr || type.is_aggregate()) return std::nullopt;
  const Integer count = type.is(ScalarClass::Boolean) ? 2 : Integer{1} << (8 * type.size);
  const Integer lowest = type.is(ScalarClass::Signed) ? -count / 2 : 0;
  if (*integer < lowest || *integer >= lowest + count) return std::nullopt;
  return little_endian(static_cast<std::uint64_t>(*integer), type.size);
}

Integer decode_integer(std::string_view bytes, const Type& type) {
  Integer value = type.is(ScalarClass::Signed) && (bytes.back() & 0x80) != 0 ? -1 : 0;
  std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof(value)));
  return value;
}

std::string spell_scalar(std::string_view bytes, const Type& type) {
  const Integer bits = decode_integer(bytes, type);
  return type.is(ScalarClass::Float)
             ? concat(decode_float(static_cast<std::uint64_t>(bits), FloatFormat(info(type.scalar))))
             : to_string(bits);
}

std::string spell_shape(const std::vector<std::int64_t>& sizes) { return concat('[', join(sizes, ", "), ']'); }

} // namespace ferrule
