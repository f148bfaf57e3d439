#include "bindings/cpu/soft_float.hpp"

namespace ferrule::cpu {
namespace {

using llvm::APFloat;
using llvm::RoundingMode;

constexpr auto roundings = std::to_array<std::pair<std::string_view, RoundingMode>>({
    {"rn", RoundingMode::NearestTiesToEven},
    {"rz", RoundingMode::TowardZero},
    {"rm", RoundingMode::TowardNegative},
    {"rp", RoundingMode::TowardPositive},
    {"rna", RoundingMode::NearestTiesToAway},
});

const llvm::fltSemantics* format_of(std::string_view name) {
  if (name == "f16") return &APFloat::IEEEhalf();
  if (name == "bf16") return &APFloat::BFloat();
  if (name == "f32") return &APFloat::IEEEsingle();
  return name == "f64" ? &APFloat::IEEEdouble() : nullptr;
}

} // namespace

bool FloatRules::knows(ptx::DataType type) { return format_of(type.lane().name) != nullptr; }

FloatRules::FloatRules(const ptx::Site& site, ptx::DataType type)
    : format(format_of(type.lane().name)), bits(type.lane().bits),
      // In a conversion, .ftz speaks of f32 alone.
      flushes(site.has("ftz") && (site.name() != "cvt" || bits == 32)), saturates(site.has("sat")),
      stays_finite(site.has("satfinite")), rectifies(site.has("relu")) {
  for (const auto& [name, mode] : roundings) {
    const bool to_integer = site.has(std::string(name) + 'i');
    if (to_integer || site.has(name)) rounding = mode;
    integral |= to_integer;
  }
}

APFloat FloatRules::unpack(std::uint64_t lane) const {
  const APFloat value(*format, llvm::APInt(64, lane).trunc(bits));
  return flushes && value.isDenormal() ? APFloat::getZero(*format, value.isNegative()) : value;
}

std::uint64_t FloatRules::pack(APFloat value) const {
  if (flushes && value.isDenormal()) value = APFloat::getZero(*format, value.isNegative());
  if (saturates && (value.isNaN() || value.isNegative())) return 0;
  if (saturates) value = llvm::minimum(value, APFloat::getOne(*format));
  // Below 64 bits, every NaN that an operation gives is this one.
  if (value.isNaN() && bits < 64) return llvm::maskTrailingOnes<std::uint64_t>(bits - 1);
  if (rectifies && value.isNegative()) return 0;
  if (stays_finite && value.isInfinity()) value = APFloat::getLargest(*format, value.isNegative());
  return value.bitcastToAPInt().getZExtValue();
}

std::uint64_t FloatRules::round_and_pack(APFloat value) const {
  bool inexact = false;
  value.convert(*format, rounding, &inexact);
  return pack(value);
}

} // namespace ferrule::cpu
