// Logic, shifts and bit fields. Where LLVM's shifts give poison, PTX's clamp.
#include "frontends/ptx/models.hpp"
#include "frontends/ptx/site.hpp"

namespace ferrule::ptx::models {
namespace {

using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

Value* read_amount(Site& site, std::size_t index) { return site.read(index, DataType::untyped(32)); }

Value* clamped_shift(llvm::IRBuilder<>& ir, llvm::Instruction::BinaryOps opcode, Value* value, Value* amount) {
  const unsigned bits = value->getType()->getIntegerBitWidth();
  Value* in_range = ir.CreateICmpULT(amount, ir.getInt32(bits));
  const bool keeps_sign = opcode == llvm::Instruction::AShr;
  if (keeps_sign) amount = ir.CreateSelect(in_range, amount, ir.getInt32(bits - 1));
  Value* shifted = ir.CreateBinOp(opcode, value, ir.CreateZExtOrTrunc(amount, value->getType()));
  if (keeps_sign || in_range == ir.getTrue()) return shifted;
  return ir.CreateSelect(in_range, shifted, ir.getIntN(bits, 0));
}

/// The position and length of a bit field. With registers for them, the GPU's own instruction is the better form.
std::optional<std::pair<unsigned, unsigned>> constant_field(Site& site, std::size_t index) {
  const Operand& position = site.operand(index);
  const Operand& length = site.operand(index + 1);
  const unsigned bits = site.type().bits;
  if (position.kind != Operand::Kind::Integer || length.kind != Operand::Kind::Integer || !site.type().is_integer() ||
      length.value == 0 || length.value > bits || position.value > bits - length.value)
    return std::nullopt;
  return std::pair<unsigned, unsigned>(position.value, length.value);
}

} // namespace

bool logic(Site& site) {
  if (!site.type().is_integer()) return false;
  llvm::IRBuilder<>& ir = site.ir();
  site.expect_operands(site.name().ends_with("not") ? 2 : 3);
  Value* left = site.read(1);
  if (site.name() == "not") return site.write(0, ir.CreateNot(left));
  if (site.name() == "cnot") return site.write(0, ir.CreateZExt(ir.CreateIsNull(left), left->getType()));
  if (site.name() == "and") return site.write(0, ir.CreateAnd(left, site.read(2)));
  return site.write(0, site.name() == "or" ? ir.CreateOr(left, site.read(2)) : ir.CreateXor(left, site.read(2)));
}

bool shift(Site& site) {
  if (!site.type().is_integer()) return false;
  site.expect_operands(3);
  const auto right = site.type().is_signed() ? llvm::Instruction::AShr : llvm::Instruction::LShr;
  Value* value = site.read(1);
  return site.write(
      0, clamped_shift(site.ir(), site.name() == "shl" ? llvm::Instruction::Shl : right, value, read_amount(site, 2)));
}

bool funnel_shift(Site& site) {
  site.expect_operands(4);
  const std::array<Value*, 3> operands = {read_amount(site, 2), read_amount(site, 1), read_amount(site, 3)};
  return site.write(0, site.ir().CreateIntrinsic(site.has("l") ? Intrinsic::fshl : Intrinsic::fshr,
                                                 {site.ir().getInt32Ty()}, operands));
}

bool count_bits(Site& site) {
  llvm::IRBuilder<>& ir = site.ir();
  site.expect_operands(2);
  Value* value = site.read_bits(1, site.type());
  Value* count = site.name() == "popc" ? ir.CreateUnaryIntrinsic(Intrinsic::ctpop, value)
                                       : ir.CreateBinaryIntrinsic(Intrinsic::ctlz, value, ir.getFalse());
  return site.write(0, ir.CreateZExtOrTrunc(count, ir.getInt32Ty()));
}

bool reverse_bits(Site& site) {
  site.expect_operands(2);
  return site.write(0, site.ir().CreateUnaryIntrinsic(Intrinsic::bitreverse, site.read_bits(1, site.type())));
}

bool extract_field(Site& site) {
  site.expect_operands(4);
  const auto field = constant_field(site, 2);
  if (!field) return false;
  Value* value = site.read(1);
  Value* part = extract_bits(site.ir(), value, field->first, field->second);
  return site.write(0, site.ir().CreateIntCast(part, value->getType(), site.type().is_signed()));
}

bool insert_field(Site& site) {
  site.expect_operands(5);
  const auto field = constant_field(site, 3);
  if (!field) return false;
  Value* part = extract_bits(site.ir(), site.read(1), 0, field->second);
  return site.write(0, insert_bits(site.ir(), site.read(2), part, field->first));
}

} // namespace ferrule::ptx::models
