// Comparisons, selections, moves and the conversions that LLVM performs as PTX does.
#include "abi/support/text.hpp"
#include "frontends/ptx/models.hpp"
#include "frontends/ptx/site.hpp"

namespace ferrule::ptx::models {
namespace {

using llvm::Value;
using Predicate = llvm::CmpInst::Predicate;
namespace Intrinsic = llvm::Intrinsic;

struct Comparison {
  std::string_view name;
  Predicate on_floats;
  Predicate on_signed = Predicate::BAD_ICMP_PREDICATE;
};

constexpr auto comparisons = std::to_array<Comparison>({
    {"eq", Predicate::FCMP_OEQ, Predicate::ICMP_EQ},
    {"ne", Predicate::FCMP_ONE, Predicate::ICMP_NE},
    {"lt", Predicate::FCMP_OLT, Predicate::ICMP_SLT},
    {"le", Predicate::FCMP_OLE, Predicate::ICMP_SLE},
    {"gt", Predicate::FCMP_OGT, Predicate::ICMP_SGT},
    {"ge", Predicate::FCMP_OGE, Predicate::ICMP_SGE},
    {"lo", Predicate::FCMP_OLT, Predicate::ICMP_ULT},
    {"ls", Predicate::FCMP_OLE, Predicate::ICMP_ULE},
    {"hi", Predicate::FCMP_OGT, Predicate::ICMP_UGT},
    {"hs", Predicate::FCMP_OGE, Predicate::ICMP_UGE},
    {"equ", Predicate::FCMP_UEQ},
    {"neu", Predicate::FCMP_UNE},
    {"ltu", Predicate::FCMP_ULT},
    {"leu", Predicate::FCMP_ULE},
    {"gtu", Predicate::FCMP_UGT},
    {"geu", Predicate::FCMP_UGE},
    {"num", Predicate::FCMP_ORD},
    {"nan", Predicate::FCMP_UNO},
});

constexpr auto integral_roundings = std::to_array<std::pair<std::string_view, Intrinsic::ID>>(
    {{"rni", Intrinsic::roundeven}, {"rzi", Intrinsic::trunc}, {"rmi", Intrinsic::floor}, {"rpi", Intrinsic::ceil}});

/// A lane of any float type as a float or a double, which holds it exactly.
Value* widen(Site& site, Value* bits, DataType lane) {
  llvm::IRBuilder<>& ir = site.ir();
  if (lane.name == "f16") return ir.CreateFPExt(ir.CreateBitCast(bits, ir.getHalfTy()), ir.getFloatTy());
  if (lane.name == "bf16") bits = ir.CreateShl(ir.CreateZExt(bits, ir.getInt32Ty()), 16);
  return ir.CreateBitCast(bits, lane.bits == 64 ? ir.getDoubleTy() : ir.getFloatTy());
}

/// The bits of an f32 or an f16, with subnormals as zero if the instruction says so. A comparison ignores that zero's
/// sign.
Value* flushed(Site& site, Value* bits) {
  if (!site.has("ftz")) return bits;
  Value* exponent = site.ir().CreateAnd(bits, bits->getType()->isIntegerTy(32) ? 0x7f800000 : 0x7c00);
  return site.ir().CreateSelect(site.ir().CreateIsNull(exponent), exponent, bits);
}

Value* compare_lane(Site& site, const Comparison& comparison, DataType type, unsigned index) {
  llvm::IRBuilder<>& ir = site.ir();
  const DataType lane = type.lane();
  std::array<Value*, 2> sides{};
  for (std::size_t side = 0; side < 2; ++side) {
    Value* bits = extract_bits(ir, site.read_bits(side + 1, type), index * lane.bits, lane.bits);
    sides[side] = lane.is_float() ? widen(site, flushed(site, bits), lane) : bits;
  }
  if (lane.is_float()) return ir.CreateFCmp(comparison.on_floats, sides[0], sides[1]);
  if (comparison.on_signed == Predicate::BAD_ICMP_PREDICATE)
    site.fail(concat(quote(comparison.name), " compares floats only"));
  const Predicate predicate = comparison.on_signed;
  return ir.CreateICmp(type.is_signed() ? predicate : llvm::ICmpInst::getUnsignedPredicate(predicate), sides[0],
                       sides[1]);
}

/// Applies `.and`, `.or` or `.xor` with the last operand.
Value* combine(Site& site, Value* truth) {
  if (site.operand_count() < 4) return truth;
  Value* other = site.read(3, DataType::untyped(1));
  if (site.has("and")) return site.ir().CreateAnd(truth, other);
  return site.has("or") ? site.ir().CreateOr(truth, other) : site.ir().CreateXor(truth, other);
}

/// What `set` writes for true: 1.0 in a float type, and otherwise all ones.
llvm::APInt truth_value(DataType lane, unsigned bits) {
  if (!lane.is_float()) return llvm::APInt::getAllOnes(bits);
  if (lane.name == "f16") return {bits, 0x3c00};
  return {bits, std::uint64_t{0x3f80} << (bits - 16)};
}

Value* convert_integer(Site& site, Value* value, DataType to, DataType from) {
  llvm::IRBuilder<>& ir = site.ir();
  if (site.has("sat")) {
    const llvm::APInt high =
        to.is_signed() ? llvm::APInt::getSignedMaxValue(to.bits) : llvm::APInt::getMaxValue(to.bits);
    if (high.getActiveBits() < from.bits - (from.is_signed() ? 1 : 0))
      value = ir.CreateBinaryIntrinsic(from.is_signed() ? Intrinsic::smin : Intrinsic::umin, value,
                                       ir.getInt(high.zextOrTrunc(from.bits)));
    if (from.is_signed() && (!to.is_signed() || to.bits < from.bits))
      value = ir.CreateBinaryIntrinsic(Intrinsic::smax, value, ir.getInt((~high).sextOrTrunc(from.bits)));
  }
  return ir.CreateIntCast(value, ir.getIntNTy(to.bits), from.is_signed());
}

} // namespace

bool compare(Site& site) {
  const bool sets_predicate = site.name() == "setp";
  const DataType type = site.type(sets_predicate ? 0 : 1);
  // A GPU has single instructions for what takes several here.
  if (site.frame().machine() == nullptr && (site.has("ftz") || !(type.is_integer() || type.is_native_float())))
    return false;
  site.expect_operands(site.has("and") || site.has("or") || site.has("xor") ? 4 : 3);
  const auto* comparison = llvm::find_if(comparisons, [&](const Comparison& entry) { return site.has(entry.name); });
  if (comparison == comparisons.end()) site.fail(quote(site.instruction().opcode) + " names no comparison");

  llvm::IRBuilder<>& ir = site.ir();
  Value* low = compare_lane(site, *comparison, type, 0);
  Value* high = combine(site, type.lanes == 2 ? compare_lane(site, *comparison, type, 1) : ir.CreateNot(low));
  low = combine(site, low);
  if (sets_predicate) {
    const Operand& result = site.operand(0);
    if (result.kind != Operand::Kind::Pair) return site.write(result, low);
    return site.write(result.parts[0], low) && site.write(result.parts[1], high);
  }
  const unsigned bits = site.type().bits / type.lanes;
  const auto spell = [&](Value* truth) {
    return ir.CreateSelect(truth, ir.getInt(truth_value(site.type().lane(), bits)), ir.getIntN(bits, 0));
  };
  Value* result = ir.CreateZExt(spell(low), ir.getIntNTy(site.type().bits));
  return site.write(0, type.lanes == 2 ? insert_bits(ir, result, spell(high), bits) : result);
}

bool select(Site& site) {
  site.expect_operands(4);
  const std::array<Value*, 3> operands = {site.read(3, DataType::untyped(1)), site.read(1), site.read(2)};
  return site.write(0, site.ir().CreateSelect(operands[0], operands[1], operands[2]));
}

bool select_by_sign(Site& site) {
  site.expect_operands(4);
  std::array<Value*, 3> operands = {site.read_bits(3, site.type(1)), site.read(1), site.read(2)};
  if (site.type(1).is_float()) operands[0] = widen(site, flushed(site, operands[0]), site.type(1));
  Value* zero = llvm::Constant::getNullValue(operands[0]->getType());
  const Predicate predicate = site.type(1).is_float() ? Predicate::FCMP_OGE : Predicate::ICMP_SGE;
  return site.write(
      0, site.ir().CreateSelect(site.ir().CreateCmp(predicate, operands[0], zero), operands[1], operands[2]));
}

bool move(Site& site) {
  site.expect_operands(2);
  const unsigned size = site.vector_size();
  return site.write(0, site.read(1, size == 1 ? site.type() : DataType::untyped(size * site.type().bits)));
}

bool convert(Site& site) {
  if (site.types().size() != 2 || site.operand_count() != 2) return false;
  llvm::IRBuilder<>& ir = site.ir();
  const DataType to = site.type(0);
  const DataType from = site.type(1);
  if (to.is_integer() && from.is_integer())
    return site.write(0, convert_integer(site, site.read(1, from), to, from), to.is_signed());
  if (!to.is_native_float() || from.lanes != 1 || site.has("sat")) return false;

  llvm::Type* result = llvm_type(to, ir.getContext());
  if (from.is_integer())
    return site.write(0, from.is_signed() ? ir.CreateSIToFP(site.read(1, from), result)
                                          : ir.CreateUIToFP(site.read(1, from), result));
  Value* value = widen(site, site.read_bits(1, from), from);
  for (const auto& [modifier, id] : integral_roundings)
    if (site.has(modifier)) value = ir.CreateUnaryIntrinsic(id, value);
  return site.write(0, ir.CreateFPCast(value, result));
}

} // namespace ferrule::ptx::models
