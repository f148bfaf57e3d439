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

/// A conversion flushes its f32 side alone, and not even that on the way to f16. Exact f64 instructions never flush.
bool is_flushed(const ptx::Site& site, unsigned bits) {
  if (!site.has("ftz")) return false;
  if (site.name() == "cvt") return bits == 32 && site.type().name != "f16";
  return bits < 64 || site.has("approx");
}

} // namespace

bool FloatRules::knows(DataType type) { return format_of(type.lane().name) != nullptr; }

FloatRules::FloatRules(const ptx::Site& site, DataType type)
    : format(format_of(type.lane().name)), bits(type.lane().bits), flushes(is_flushed(site, bits)),
      saturates(site.has("sat")), stays_finite(site.has("satfinite")), rectifies(site.has("relu")),
      keeps_payloads(llvm::any_of(site.types(), [](DataType each) { return each.name == "f64"; })) {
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
  if (value.isNaN()) return keeps_payloads ? value.makeQuiet().bitcastToAPInt().getZExtValue() : canonical_nan();
  if (rectifies && value.isNegative()) return 0;
  if (stays_finite && value.isInfinity()) value = APFloat::getLargest(*format, value.isNegative());
  return value.bitcastToAPInt().getZExtValue();
}

std::uint64_t FloatRules::round_and_pack(APFloat value) const {
  bool inexact = false;
  APFloat result = value;
  result.convert(*format, rounding, &inexact);
  return pack(flush_if_tiny(result, [&] {
    value = value + value;
    value.convert(*format, rounding, &inexact);
    return value;
  }));
}

APFloat FloatRules::flush_if_tiny(const APFloat& result, llvm::function_ref<APFloat()> doubled) const {
  const bool is_tiny = flushes && result.isSmallestNormalized() && llvm::abs(doubled()) < llvm::abs(result + result);
  return is_tiny ? APFloat::getZero(*format, result.isNegative()) : result;
}

APFloat nan_from(std::initializer_list<APFloat> operands) {
  const auto* found = llvm::find_if(operands, [](const APFloat& operand) { return operand.isNaN(); });
  return found != operands.end() ? *found : APFloat::getQNaN(operands.begin()->getSemantics(), true);
}

} // namespace ferrule::cpu
