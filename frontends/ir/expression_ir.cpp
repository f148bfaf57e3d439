#include "frontends/ir/expression_ir.hpp"

#include "abi/support/text.hpp"

#include <map>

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

Value* is_bad_divisor(llvm::IRBuilder<>& ir, Value* dividend, Value* divisor) {
  Value* is_minus_one = ir.CreateICmpEQ(divisor, ir.getInt64(~std::uint64_t{0}));
  Value* overflows = ir.CreateAnd(ir.CreateICmpEQ(dividend, ir.getInt64(std::uint64_t{1} << 63)), is_minus_one);
  return ir.CreateOr(ir.CreateIsNull(divisor), overflows);
}

Value* apply(llvm::IRBuilder<>& ir, Operator op, llvm::ArrayRef<Value*> operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  Value* one = ir.getInt64(1);
  const auto truth = [&](Value* condition) { return ir.CreateZExt(condition, ir.getInt64Ty()); };
  // Both sides of a choice are computed, so a division that its condition rules out must do no harm.
  if (op == Divide || op == Remainder || op == CeilDiv || op == Aligned)
    b = ir.CreateSelect(is_bad_divisor(ir, a, b), one, b);
  for (const auto& [known, opcode] : arithmetic)
    if (known == op) return ir.CreateBinOp(opcode, a, b);
  for (const auto& [known, predicate] : comparisons)
    if (known == op) return truth(ir.CreateICmp(predicate, a, b));
  switch (op) {
  case Negate: return ir.CreateNeg(a);
  case Not: return truth(ir.CreateIsNull(a));
  case Present: return truth(ir.CreateIsNotNull(a));
  case Aligned: return truth(ir.CreateIsNull(ir.CreateSRem(a, b)));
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

/// Whether apply() gives the exact result for exact operands.
Value* stays_exact(llvm::IRBuilder<>& ir, Operator op, llvm::ArrayRef<Value*> operands) {
  Value* a = operands.front();
  Value* b = operands.back();
  const auto fits = [&](llvm::Intrinsic::ID operation, Value* left) {
    return ir.CreateNot(ir.CreateExtractValue(ir.CreateBinaryIntrinsic(operation, left, b), 1));
  };
  switch (op) {
  case Add: return fits(llvm::Intrinsic::sadd_with_overflow, a);
  case Subtract: return fits(llvm::Intrinsic::ssub_with_overflow, a);
  case Negate: return fits(llvm::Intrinsic::ssub_with_overflow, ir.getInt64(0));
  case Multiply: return fits(llvm::Intrinsic::smul_with_overflow, a);
  case Divide:
  case Remainder:
  case CeilDiv:
  case Aligned: return ir.CreateNot(is_bad_divisor(ir, a, b));
  case NextPow2: return ir.CreateICmpSLE(a, ir.getInt64(std::uint64_t{1} << 62));
  default: return ir.getTrue();
  }
}

/// The extents and strides that have been computed, by operator, array and axis. One array's extent may mention
/// another's several times, so computing each mention anew would be exponential in the length of such a chain.
using KnownSizes = std::map<std::tuple<Operator, std::size_t, std::size_t>, ExpressionValue>;

ExpressionValue emit(llvm::IRBuilder<>& ir, const Expression& expression, const Contract& contract,
                     llvm::ArrayRef<Value*> arguments, KnownSizes& known, int depth) {
  const auto unknown = [&] {
    return Error(contract.location,
                 concat(quote(to_string(expression)), " is not known in a call of ", quote(contract.name)));
  };
  if (expression.op == SmCount || depth > 16) throw unknown();
  if (expression.op == Constant)
    return {ir.getInt64(static_cast<std::uint64_t>(expression.value)), ir.getInt1(expression.value <= INT64_MAX)};
  if (expression.op == Name) {
    Value* argument = arguments[expression.slot];
    if (argument == nullptr) throw unknown();
    if (argument->getType()->isPointerTy()) return {ir.CreatePtrToInt(argument, ir.getInt64Ty()), ir.getTrue()};
    const bool is_signed = expression.slot >= contract.parameters.size() ||
                           contract.parameters[expression.slot].type.is(ScalarClass::Signed);
    Value* wide = ir.CreateIntCast(argument, ir.getInt64Ty(), is_signed);
    return {wide, is_signed || wide != argument ? ir.getTrue() : ir.CreateIsNotNeg(wide)};
  }
  if (expression.op == Extent || expression.op == Stride) {
    const std::size_t slot = expression.operands[0].slot;
    const auto axis = static_cast<std::size_t>(expression.operands[1].value);
    const std::tuple key(expression.op, slot, axis);
    if (const auto found = known.find(key); found != known.end()) return found->second;
    const ArraySpec array = contract.parameters[slot].array.value_or(ArraySpec());
    const Size size = expression.op == Extent ? array.extents[axis] : stride_of(array, axis);
    if (!size) throw unknown();
    return known[key] = emit(ir, *size, contract, arguments, known, depth + 1);
  }
  llvm::SmallVector<ExpressionValue, 3> operands;
  for (const Expression& operand : expression.operands)
    operands.push_back(emit(ir, operand, contract, arguments, known, depth));
  return emit_operator(ir, expression.op, operands);
}

} // namespace

ExpressionValue emit_operator(llvm::IRBuilder<>& ir, Operator op, llvm::ArrayRef<ExpressionValue> operands) {
  llvm::SmallVector<Value*, 3> values;
  llvm::SmallVector<Value*, 4> conditions;
  for (const auto& [value, is_exact] : operands) {
    values.push_back(value);
    conditions.push_back(is_exact);
  }
  // An operand that the first one rules out need not be exact.
  if (op == And || op == Or || op == Choose) {
    Value* first = ir.CreateIsNotNull(values[0]);
    conditions[1] = ir.CreateOr(conditions[1], op == Or ? first : ir.CreateNot(first));
    if (op == Choose) conditions[2] = ir.CreateOr(conditions[2], first);
  }
  conditions.push_back(stays_exact(ir, op, values));
  return {apply(ir, op, values), ir.CreateAnd(conditions)};
}

ExpressionValue emit_expression(llvm::IRBuilder<>& ir, const Expression& expression, const Contract& contract,
                                llvm::ArrayRef<Value*> arguments) {
  KnownSizes known;
  return emit(ir, expression, contract, arguments, known, 0);
}

} // namespace ferrule
