// Floating-point instructions with modifiers or types that LLVM has no operation for. The approximate ones are computed
// in double precision, which lies within every error bound of the PTX ISA.
#include "bindings/cpu/host_machine.hpp"
#include "bindings/cpu/soft_float.hpp"

#include <cfenv>
#include <cmath>

namespace ferrule::cpu {
namespace {

using llvm::APFloat;
using llvm::RoundingMode;
using llvm::Value;
using ptx::DataType;
using ptx::Site;

/// Applies `operation(rules, a, b, c)` to each lane of the operands.
template <class Operation> bool lanewise(Site& site, HostMachine& machine, std::size_t arity, Operation operation) {
  const DataType type = site.type();
  if (!FloatRules::knows(type) || site.types().size() != 1 || site.operand_count() != arity + 1) return false;
  llvm::SmallVector<Value*, 3> operands;
  for (std::size_t index = 1; index <= arity; ++index) operands.push_back(site.read_bits(index, type));
  const auto compute = [rules = FloatRules(site, type), lanes = type.lanes, operation](const Operands& in) {
    std::uint64_t result = 0;
    for (unsigned shift = 0; shift < lanes * rules.bits; shift += rules.bits)
      result |= rules.round_and_pack(operation(rules, rules.unpack(in[0] >> shift), rules.unpack(in[1] >> shift),
                                               rules.unpack(in[2] >> shift)))
                << shift;
    return result;
  };
  return site.write(
      0, site.ir().CreateTrunc(machine.call_pure(site.ir(), compute, operands), site.ir().getIntNTy(type.bits)));
}

template <APFloat::opStatus (APFloat::*Method)(const APFloat&, RoundingMode)>
bool binary(Site& site, HostMachine& machine) {
  if (site.type().is_integer() && site.has("sat") && site.name() != "mul") {
    Value* left = site.read(1);
    const auto id = site.name() == "add" ? llvm::Intrinsic::sadd_sat : llvm::Intrinsic::ssub_sat;
    return site.write(0, site.ir().CreateBinaryIntrinsic(id, left, site.read(2)));
  }
  return lanewise(site, machine, 2, [](const FloatRules& rules, APFloat a, const APFloat& b, const APFloat&) {
    (a.*Method)(b, rules.rounding);
    return a;
  });
}

bool divide(Site& site, HostMachine& machine) {
  if (!site.has("approx")) return binary<&APFloat::divide>(site, machine);
  return lanewise(site, machine, 2, [](const FloatRules&, const APFloat& a, const APFloat& b, const APFloat&) {
    // It multiplies by a reciprocal, which is flushed to zero for the largest divisors.
    const double divisor = b.convertToDouble();
    return APFloat(std::fabs(divisor) > 0x1p126 ? a.convertToDouble() * std::copysign(0.0, divisor)
                                                : a.convertToDouble() / divisor);
  });
}

bool multiply_add(Site& site, HostMachine& machine) {
  return lanewise(site, machine, 3, [](const FloatRules& rules, APFloat a, const APFloat& b, const APFloat& c) {
    a.fusedMultiplyAdd(b, c, rules.rounding);
    return a;
  });
}

bool reciprocal(Site& site, HostMachine& machine) {
  return lanewise(site, machine, 1, [](const FloatRules& rules, const APFloat& a, const APFloat&, const APFloat&) {
    APFloat one = APFloat::getOne(*rules.format);
    one.divide(a, rules.rounding);
    return one;
  });
}

bool square_root(Site& site, HostMachine& machine) {
  return lanewise(site, machine, 1, [](const FloatRules& rules, const APFloat& a, const APFloat&, const APFloat&) {
    // APFloat has no square root. For f32, rounding twice in one direction is the same as rounding once.
    const bool down = rules.rounding == RoundingMode::TowardZero || rules.rounding == RoundingMode::TowardNegative;
    const volatile double operand = a.convertToDouble();
    if (rules.rounding != RoundingMode::NearestTiesToEven) std::fesetround(down ? FE_DOWNWARD : FE_UPWARD);
    const volatile double root = std::sqrt(operand);
    std::fesetround(FE_TONEAREST);
    return APFloat(root);
  });
}

template <double (*Function)(double)> bool approximate(Site& site, HostMachine& machine) {
  return lanewise(site, machine, 1, [](const FloatRules&, const APFloat& a, const APFloat&, const APFloat&) {
    return APFloat(Function(a.convertToDouble()));
  });
}

double reciprocal_root(double value) { return 1 / std::sqrt(value); }

bool change_sign(Site& site, HostMachine& machine) {
  return lanewise(site, machine, 1,
                  [negates = site.name() == "neg"](const FloatRules&, const APFloat& a, const APFloat&,
                                                   const APFloat&) { return negates ? llvm::neg(a) : llvm::abs(a); });
}

bool extremum(Site& site, HostMachine& machine) {
  return lanewise(site, machine, 2,
                  [least = site.name() == "min", keeps_nan = site.has("NaN")](const FloatRules&, const APFloat& a,
                                                                              const APFloat& b, const APFloat&) {
                    if (keeps_nan) return least ? llvm::minimum(a, b) : llvm::maximum(a, b);
                    return least ? llvm::minimumnum(a, b) : llvm::maximumnum(a, b);
                  });
}

bool classify(Site& site, HostMachine& /*machine*/) {
  // PTX counts zero as normal.
  static constexpr auto classes = std::to_array<std::pair<std::string_view, unsigned>>({
      {"finite", llvm::fcFinite},
      {"infinite", llvm::fcInf},
      {"number", llvm::fcFinite | llvm::fcInf},
      {"notanumber", llvm::fcNan},
      {"normal", llvm::fcNormal | llvm::fcZero},
      {"subnormal", llvm::fcSubnormal},
  });
  for (const auto& [name, mask] : classes)
    if (site.has(name) && site.type().is_native_float())
      return site.write(0, site.ir().createIsFPClass(site.read(1), mask));
  return false;
}

PureFunction float_to_integer(const Site& site, DataType to, DataType from) {
  return [rules = FloatRules(site, from), to](const Operands& in) -> std::uint64_t {
    const APFloat value = rules.unpack(in[0]);
    if (value.isNaN()) return to.bits == 64 || rules.bits == 64 ? std::uint64_t{1} << (to.bits - 1) : 0;
    llvm::APSInt result(to.bits, !to.is_signed());
    bool exact = false;
    value.convertToInteger(result, rules.rounding, &exact);
    return result.getZExtValue();
  };
}

PureFunction integer_to_float(const Site& site, DataType to, DataType from) {
  return [rules = FloatRules(site, to), from](const Operands& in) {
    APFloat value(*rules.format);
    value.convertFromAPInt(llvm::APInt(from.bits, in[0]), from.is_signed(), rules.rounding);
    return rules.pack(value);
  };
}

PureFunction float_to_float(const Site& site, DataType to, DataType from) {
  return [source = FloatRules(site, from), result = FloatRules(site, to), pair = to.lanes == 2](const Operands& in) {
    const auto lane = [&](std::uint64_t bits) {
      APFloat value = source.unpack(bits);
      if (source.integral) value.roundToIntegral(source.rounding);
      return result.round_and_pack(value);
    };
    return pair ? lane(in[0]) << result.bits | lane(in[1]) : lane(in[0]);
  };
}

/// Rounds half away from zero, to ten bits of fraction.
std::uint64_t to_tf32(const Operands& in) {
  constexpr std::uint64_t exponent = 0x7f800000;
  return ((in[0] & exponent) == exponent ? in[0] : in[0] + 0x1000) & 0xffffe000;
}

bool convert(Site& site, HostMachine& machine) {
  if (site.types().size() != 2) return false;
  const DataType to = site.type(0);
  const DataType from = site.type(1);
  const bool from_float = FloatRules::knows(from) && from.lanes == 1;
  PureFunction compute;
  if (from_float && to.is_integer()) compute = float_to_integer(site, to, from);
  if (from_float && FloatRules::knows(to)) compute = float_to_float(site, to, from);
  if (from.is_integer() && FloatRules::knows(to)) compute = integer_to_float(site, to, from);
  if (to.name == "tf32" && site.has_only("rna")) compute = to_tf32;
  if (!compute || site.operand_count() != 1 + to.lanes) return false;
  llvm::SmallVector<Value*, 2> operands;
  for (std::size_t index = 1; index <= to.lanes; ++index) operands.push_back(site.read_bits(index, from));
  Value* result = machine.call_pure(site.ir(), std::move(compute), operands);
  return site.write(0, site.ir().CreateTrunc(result, site.ir().getIntNTy(to.bits)), to.is_signed());
}

constexpr auto models = std::to_array<HostModel>({
    {"add", binary<&APFloat::add>, "rn rz rm rp ftz sat"},
    {"sub", binary<&APFloat::subtract>, "rn rz rm rp ftz sat"},
    {"mul", binary<&APFloat::multiply>, "rn rz rm rp ftz sat"},
    {"div", divide, "rn rz rm rp ftz approx full"},
    {"fma", multiply_add, "rn rz rm rp ftz sat relu"},
    {"mad", multiply_add, "rn rz rm rp ftz sat"},
    {"rcp", reciprocal, "rn rz rm rp ftz approx"},
    {"sqrt", square_root, "rn rz rm rp ftz approx"},
    {"rsqrt", approximate<reciprocal_root>, "ftz approx"},
    {"sin", approximate<std::sin>, "ftz approx"},
    {"cos", approximate<std::cos>, "ftz approx"},
    {"lg2", approximate<std::log2>, "ftz approx"},
    {"ex2", approximate<std::exp2>, "ftz approx"},
    {"tanh", approximate<std::tanh>, "approx"},
    {"abs", change_sign, "ftz"},
    {"neg", change_sign, "ftz"},
    {"min", extremum, "ftz NaN"},
    {"max", extremum, "ftz NaN"},
    {"testp", classify, "*"},
    {"cvt", convert, "rn rz rm rp rna rni rzi rmi rpi ftz sat relu satfinite"},
});

} // namespace

std::span<const HostModel> float_models() { return models; }

} // namespace ferrule::cpu
