#include "linker/expression_ir.hpp"

#include "abi/text.hpp"

namespace ferrule {
namespace {

using llvm::Value;
using Predicate = llvm::CmpInst::Predicate;
using enum Operator;

constexpr auto arithmetic = std::to_array<std::pair<Operator, llvm::Instruction::BinaryOps>>({
    {Add, llvm::Instruction::Add},
    {Subtract, llvm::Instruction::Sub},
    {Multiply, llvm::Instruction::Mul},
    {Divide, llvm::Instruction::SDiv},
    {Remainder, llvm::Instruction::SRem},
});
constexpr auto comparisons = std::to_array<std::pair<Operator, Predicate>>({
    {Less, Predicate::ICMP_SLT},
    {LessEqual, Predicate::ICMP_SLE},
    {Greater, Predicate::ICMP_SGT},
    {GreaterEqual, Predicate::ICMP_SGE},
    {Equal, Predicate::ICMP_EQ},
    {NotEqual, Predicate::ICMP_NE},
});

Value* apply(llvm::IRBuilder<>& ir, Operator op, llvm::ArrayRef<Value*> operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  Value* one = ir.getInt64(1);
  const auto truth = [&](Value* condition) { return ir.CreateZExt(condition, ir.getInt64Ty()); };
  // Both sides of a choice are computed, so a division that its condition rules out must do no harm.
  if (op == Divide || op == Remainder || op == CeilDiv || op == Aligned)
    b = ir.CreateSelect(ir.CreateIsNull(b), one, b);
  for (const auto& [known, opcode] : arithmetic)
    if (known == op) return ir.CreateBinOp(opcode, a, b);
  for (const auto& [known, predicate] : comparisons)
    if (known == op) return truth(ir.CreateICmp(predicate, a, b));
  switch (op) {
  case Negate: return ir.CreateNeg(a);
  case Not: return truth(ir.CreateIsNull(a));
  case Present: return truth(ir.CreateIsNotNull(a));
  case Aligned: return truth(ir.CreateIsNull(ir.CreateURem(a, b)));
  case And:
  case Or: {
    Value* first = ir.CreateIsNotNull(a);
    return truth(
        ir.CreateBinOp(op == And ? llvm::Instruction::And : llvm::Instruction::Or, first, ir.CreateIsNotNull(b)));
  }
  case Choose: return ir.CreateSelect(ir.CreateIsNotNull(a), operands[1], b);
  case Min: return ir.CreateBinaryIntrinsic(llvm::Intrinsic::smin, a, b);
  case Max: return ir.CreateBinaryIntrinsic(llvm::Intrinsic::smax, a, b);
  case CeilDiv: {
    Value* inexact = ir.CreateIsNotNull(ir.CreateSRem(a, b));
    Value* rounds_up = truth(ir.CreateAnd(inexact, ir.CreateIsNotNeg(ir.CreateXor(a, b))));
    return ir.CreateAdd(ir.CreateSDiv(a, b), rounds_up);
  }
  default: break;
  }
  Value* below = ir.CreateSub(ir.CreateBinaryIntrinsic(llvm::Intrinsic::smax, a, one), one);
  return ir.CreateShl(
      one, ir.CreateSub(ir.getInt64(64), ir.CreateBinaryIntrinsic(llvm::Intrinsic::ctlz, below, ir.getFalse())));
}

Value* emit(llvm::IRBuilder<>& ir, const Expression& expression, const Contract& contract,
            llvm::ArrayRef<Value*> arguments, int depth) {
  const auto unknown = [&] {
    return Error(contract.location,
                 concat(quote(to_string(expression)), " is not known in a call of ", quote(contract.name)));
  };
  if (expression.op == SmCount || depth > 16) throw unknown();
  if (expression.op == Constant) return ir.getInt64(static_cast<std::uint64_t>(expression.value));
  if (expression.op == Name) {
    Value* argument = arguments[expression.slot];
    if (argument->getType()->isPointerTy()) return ir.CreatePtrToInt(argument, ir.getInt64Ty());
    return ir.CreateIntCast(argument, ir.getInt64Ty(),
                            contract.parameters[expression.slot].type.is(ScalarClass::Signed));
  }
  if (expression.op == Extent || expression.op == Stride) {
    const ArraySpec array = contract.parameters[expression.operands[0].slot].array.value_or(ArraySpec());
    const auto axis = static_cast<std::size_t>(expression.operands[1].value);
    const Size size = expression.op == Extent ? array.extents[axis] : stride_of(array, axis);
    if (!size) throw unknown();
    return emit(ir, *size, contract, arguments, depth + 1);
  }
  llvm::SmallVector<Value*, 3> operands;
  for (const Expression& operand : expression.operands)
    operands.push_back(emit(ir, operand, contract, arguments, depth));
  return apply(ir, expression.op, operands);
}

} // namespace

Value* emit_expression(llvm::IRBuilder<>& ir, const Expression& expression, const Contract& contract,
                       llvm::ArrayRef<Value*> arguments) {
  return emit(ir, expression, contract, arguments, 0);
}

} // namespace ferrule
