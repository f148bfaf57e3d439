// Floating-point instructions with modifiers or types that LLVM has no operation for. The approximate ones are computed
// in double precision, which lies within every error bound of the PTX ISA.
#include "bindings/cpu/host_machine.hpp"
#include "bindings/cpu/soft_float.hpp"
#include "frontends/ptx/models.hpp"

#include <cfenv>
#include <cmath>

namespace ferrule::cpu {
namespace {

using llvm::APFloat;
using llvm::RoundingMode;
using llvm::Value;
using ptx::Site;

/// Applies `operation(rules, a, b, c)` to each lane of the operands.
template <class Operation> bool lanewise(Site& site, HostMachine& machine, std::size_t arity, Operation operation) {
  const DataType type = site.type();
  if (!FloatRules::knows(type) || site.types().size() != 1 || site.operand_count() != arity + 1) return false;
  // The ISA has no other rounding for halves. ptxas takes some, and makes nonsense of them.
  if (type.lane().bits == 16 && (site.has("rz") || site.has("rm") || site.has("rp"))) return false;
  llvm::SmallVector<Value*, 3> operands;
  for (std::size_t index = 1; index <= arity; ++index) operands.push_back(site.read_bits(index, type));
  // These double when `a` and `c` do. No other exact operation rounds just below the normal range.
  const bool is_linear = llvm::is_contained({"mul", "div", "fma", "mad"}, site.name()) && !site.has("approx");
  const auto compute = [rules = FloatRules(site, type), lanes = type.lanes, is_linear, operation](const Operands& in) {
    std::uint64_t result = 0;
    for (unsigned shift = 0; shift < lanes * rules.bits; shift += rules.bits) {
      const APFloat a = rules.unpack(in[0] >> shift);
      const APFloat b = rules.unpack(in[1] >> shift);
      const APFloat c = rules.unpack(in[2] >> shift);
      APFloat value = operation(rules, a, b, c);
      if (value.isNaN()) value = nan_from({b, c, a});
      if (is_linear) value = rules.flush_if_tiny(value, [&] { return operation(rules, a + a, b, c + c); });
      result |= rules.round_and_pack(value) << shift;
    }
    return result;
  };
  return site.write(
      0, site.ir().CreateTrunc(machine.call_pure(site.ir(), compute, operands), site.ir().getIntNTy(type.bits)));
}

bool is_integer_pair(const Site& site) { return site.type().lanes == 2 && !site.type().is_float(); }

/// An s32, or a pair of 16-bit integers as a vector.
Value* read_integers(Site& site, std::size_t index) {
  Value* bits = site.read(index);
  return is_integer_pair(site) ? site.ir().CreateBitCast(bits, llvm::FixedVectorType::get(site.ir().getInt16Ty(), 2))
                               : bits;
}

template <APFloat::opStatus (APFloat::*Method)(const APFloat&, RoundingMode)>
bool binary(Site& site, HostMachine& machine) {
  if (is_integer_pair(site) && site.name() == "add") {
    Value* left = read_integers(site, 1);
    return site.write(0, site.ir().CreateAdd(left, read_integers(site, 2)));
  }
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
  if (site.type().name == "s32" && site.has("hi") && site.has("sat")) {
    llvm::IRBuilder<>& ir = site.ir();
    Value* left = ir.CreateSExt(site.read(1), ir.getInt64Ty());
    Value* high = ptx::extract_bits(ir, ir.CreateMul(left, ir.CreateSExt(site.read(2), ir.getInt64Ty())), 32, 32);
    return site.write(0, ir.CreateBinaryIntrinsic(llvm::Intrinsic::sadd_sat, high, site.read(3)));
  }
  return lanewise(site, machine, 3, [](const FloatRules& rules, APFloat a, const APFloat& b, const APFloat& c) {
    a.fusedMultiplyAdd(b, c, rules.rounding);
    return a;
  });
}

/// rcp.approx.ftz.f64 and rsqrt.approx.ftz.f64 read and write only the upper 32 bits.
bool on_upper_word(Site& site, HostMachine& machine, double (*function)(double)) {
  site.expect_operands(2);
  const auto compute = [rules = FloatRules(site, site.type()), function](const Operands& in) {
    constexpr std::uint64_t upper = 0xffff'ffff'0000'0000;
    const APFloat result(function(rules.unpack(in[0] & upper).convertToDouble()));
    return (result.isNaN() ? rules.canonical_nan() : rules.pack(result)) & upper;
  };
  return site.write(0, machine.call_pure(site.ir(), compute, site.read_bits(1, site.type())));
}

bool is_coarse(const Site& site) { return site.type().name == "f64" && site.has("approx") && site.has("ftz"); }

bool reciprocal(Site& site, HostMachine& machine) {
  if (is_coarse(site)) return on_upper_word(site, machine, [](double value) { return 1 / value; });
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
  if (is_coarse(site)) return on_upper_word(site, machine, Function);
  return lanewise(site, machine, 1, [](const FloatRules&, const APFloat& a, const APFloat&, const APFloat&) {
    return APFloat(Function(a.convertToDouble()));
  });
}

double reciprocal_root(double value) { return 1 / std::sqrt(value); }

bool change_sign(Site& site, HostMachine& machine) {
  if (site.type().name == "f64") {
    // A NaN is made quiet, and keeps its sign.
    site.expect_operands(2);
    llvm::IRBuilder<>& ir = site.ir();
    Value* value = site.read(1);
    Value* result = site.name() == "neg" ? ir.CreateFNeg(value) : ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value);
    Value* quiet = ir.CreateOr(site.to_bits(value), std::uint64_t{1} << 51);
    return site.write(0, ir.CreateSelect(ir.CreateFCmpUNO(value, value), quiet, site.to_bits(result)));
  }
  return lanewise(site, machine, 1,
                  [negates = site.name() == "neg"](const FloatRules&, const APFloat& a, const APFloat&,
                                                   const APFloat&) { return negates ? llvm::neg(a) : llvm::abs(a); });
}

bool integer_extremum(Site& site) {
  using namespace llvm::Intrinsic;
  const bool is_signed = site.type().is_signed();
  Value* left = read_integers(site, 1);
  const ID id = site.name() == "min" ? (is_signed ? smin : umin) : (is_signed ? smax : umax);
  Value* result = site.ir().CreateBinaryIntrinsic(id, left, read_integers(site, 2));
  Value* zero = llvm::Constant::getNullValue(left->getType());
  return site.write(0, site.has("relu") ? site.ir().CreateBinaryIntrinsic(smax, result, zero) : result);
}

bool extremum(Site& site, HostMachine& machine) {
  if (!site.type().is_float()) return integer_extremum(site);
  if (site.has("abs") != site.has("xorsign")) return false;
  const auto pick = [least = site.name() == "min", keeps_nan = site.has("NaN")](const APFloat& a, const APFloat& b) {
    if (keeps_nan) return least ? llvm::minimum(a, b) : llvm::maximum(a, b);
    return least ? llvm::minimumnum(a, b) : llvm::maximumnum(a, b);
  };
  return lanewise(
      site, machine, 2,
      [pick, by_size = site.has("xorsign")](const FloatRules&, const APFloat& a, const APFloat& b, const APFloat&) {
        if (!by_size) return pick(a, b);
        const APFloat size = pick(llvm::abs(a), llvm::abs(b));
        return a.isNegative() != b.isNegative() ? llvm::neg(size) : size;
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
      // A GPU flushes by multiplying by one.
      if (source.flushes && value.isNaN()) value = source.unpack(source.canonical_nan());
      if (source.integral) value.roundToIntegral(source.rounding);
      return result.round_and_pack(value);
    };
    return pair ? lane(in[0]) << result.bits | lane(in[1]) : lane(in[0]);
  };
}

/// Rounds half away from zero, to ten bits of fraction. `.satfinite` takes one step back, even from a NaN.
PureFunction to_tf32(const Site& site) {
  return [stays_finite = site.has("satfinite")](const Operands& in) {
    const auto is_finite = [](std::uint64_t bits) { return (bits & 0x7f800000) != 0x7f800000; };
    const std::uint64_t rounded = (is_finite(in[0]) ? in[0] + 0x1000 : in[0]) & 0xffffe000;
    return stays_finite && !is_finite(rounded) ? rounded - 0x2000 : rounded;
  };
}

/// Rounds to the nearest even or towards zero. Unlike `.rna`, these give the canonical NaN.
PureFunction to_tf32_by_ieee(const Site& site) {
  return [is_nearest = site.has("rn"), rectifies = site.has("relu")](const Operands& in) -> std::uint64_t {
    if ((in[0] & 0x7fffffff) > 0x7f800000) return 0x7fffe000;
    if (rectifies && in[0] >> 31 != 0) return 0;
    return (in[0] + (is_nearest ? 0xfff + (in[0] >> 13 & 1) : 0)) & 0xffffe000;
  };
}

/// To or from a pair of 8-bit floats. The way there always saturates.
bool convert_float8(Site& site, HostMachine& machine) {
  const DataType wide = site.type();
  if (!FloatRules::knows(wide) || site.operand_count() != 4 - wide.lanes) return false;
  const llvm::fltSemantics* narrow = site.has("e4m3x2") ? &APFloat::Float8E4M3FN() : &APFloat::Float8E5M2();
  const auto widen = [rules = FloatRules(site, wide), narrow](const Operands& in) {
    const auto lane = [&](std::uint64_t bits) { return rules.round_and_pack({*narrow, llvm::APInt(8, bits & 0xff)}); };
    return lane(in[0] >> 8) << 16 | lane(in[0]);
  };
  const auto shorten = [rules = FloatRules(site, wide), narrow](const Operands& in) {
    const auto lane = [&](std::uint64_t bits) -> std::uint64_t {
      APFloat value = rules.unpack(bits);
      const bool is_negative = value.isNegative();
      if (value.isNaN()) return 0x7f;
      if (rules.rectifies && is_negative) return 0;
      bool inexact = false;
      value.convert(*narrow, RoundingMode::NearestTiesToEven, &inexact);
      return (value.isFinite() ? value : APFloat::getLargest(*narrow, is_negative)).bitcastToAPInt().getZExtValue();
    };
    return rules.bits == 16 ? lane(in[0] >> 16) << 8 | lane(in[0]) : lane(in[0]) << 8 | lane(in[1]);
  };
  llvm::IRBuilder<>& ir = site.ir();
  if (!site.has("satfinite"))
    return site.write(
        0, ir.CreateTrunc(machine.call_pure(ir, widen, site.read(1, DataType::untyped(16))), ir.getInt32Ty()));
  llvm::SmallVector<Value*, 2> operands;
  for (std::size_t index = 1; index < site.operand_count(); ++index) operands.push_back(site.read_bits(index, wide));
  return site.write(0, ir.CreateTrunc(machine.call_pure(ir, shorten, operands), ir.getInt16Ty()));
}

bool convert(Site& site, HostMachine& machine) {
  if (site.types().size() == 1 && (site.has("e4m3x2") || site.has("e5m2x2"))) return convert_float8(site, machine);
  if (site.types().size() != 2) return false;
  const DataType to = site.type(0);
  const DataType from = site.type(1);
  if (to.name == "f32" && from.name == "bf16" && site.has_only("rz rm rp")) return ptx::models::convert(site);
  const bool from_float = FloatRules::knows(from) && from.lanes == 1;
  PureFunction compute;
  if (from_float && to.is_integer()) compute = float_to_integer(site, to, from);
  if (from_float && FloatRules::knows(to)) compute = float_to_float(site, to, from);
  if (from.is_integer() && FloatRules::knows(to)) compute = integer_to_float(site, to, from);
  if (to.name == "tf32" && site.has_only("rna satfinite")) compute = to_tf32(site);
  if (to.name == "tf32" && site.has_only("rn rz relu")) compute = to_tf32_by_ieee(site);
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
    {"mad", multiply_add, "rn rz rm rp ftz sat hi"},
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
    {"min", extremum, "ftz NaN relu xorsign abs"},
    {"max", extremum, "ftz NaN relu xorsign abs"},
    {"testp", classify, "*"},
    {"cvt", convert, "rn rz rm rp rna rni rzi rmi rpi ftz sat relu satfinite e4m3x2 e5m2x2"},
});

} // namespace

std::span<const HostModel> float_models() { return models; }

} // namespace ferrule::cpu
