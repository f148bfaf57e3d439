#include "bindings/runtime/arguments.hpp"

#include "abi/support/text.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace ferrule {
namespace {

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

const Type& scalar_type(Scalar scalar) {
  static const Type* const types = [] {
    auto* all = new Type[all_scalars().size()];
    for (const ScalarInfo& each : all_scalars()) all[static_cast<std::size_t>(each.scalar)] = Type::of(each.scalar);
    return all;
  }();
  return types[static_cast<std::size_t>(scalar)];
}

std::optional<std::uint64_t> encode_scalar(const Argument& number, const Type& type) {
  const bool is_integer = number.kind == Argument::Kind::Integer;
  if (type.is_aggregate() || (!is_integer && number.kind != Argument::Kind::Real)) return std::nullopt;
  const ScalarClass category = type.is(Type::Kind::Scalar) ? info(type.scalar).category : ScalarClass::Unsigned;
  if (category == ScalarClass::Float) {
    const double real = is_integer ? static_cast<double>(number.integer) : number.real;
    if (type.scalar == Scalar::F64) return std::bit_cast<std::uint64_t>(real);
    if (type.scalar == Scalar::F32 && std::fabs(real) <= std::numeric_limits<float>::max())
      return std::bit_cast<std::uint32_t>(static_cast<float>(real));
    return encode_float(real, FloatFormat(info(type.scalar)));
  }
  const Integer count = category == ScalarClass::Boolean ? 2 : Integer{1} << (8 * type.size);
  const Integer lowest = category == ScalarClass::Signed ? -(count >> 1) : 0;
  if (!is_integer || number.integer < lowest || number.integer >= lowest + count) return std::nullopt;
  return static_cast<std::uint64_t>(number.integer);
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

std::string spell_shape(std::span<const std::int64_t> sizes) { return concat('[', join(sizes, ", "), ']'); }

std::string describe(const Argument& argument) {
  switch (argument.kind) {
  case Argument::Kind::NotGiven: return "nothing";
  case Argument::Kind::None: return "none";
  case Argument::Kind::Integer: return to_string(argument.integer);
  case Argument::Kind::Real: return concat("the float ", argument.real);
  case Argument::Kind::Array: return "an array";
  case Argument::Kind::Bytes: break;
  }
  return "a value of " +
         (argument.type != nullptr ? "type " + to_string(*argument.type) : plural(argument.size, "byte"));
}

} // namespace ferrule
