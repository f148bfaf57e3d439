// LLVM's integer operations, as the machine does them. No flag such as `nsw` is believed.
#include "linker/proof/evaluator.hpp"
#include "linker/proof/smt/machine.hpp"

#include <llvm/IR/ConstantRange.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/PatternMatch.h>

namespace ferrule::proof {
namespace {

using llvm::Instruction;

Term shift(unsigned opcode, Term word, unsigned amount, unsigned width) {
  if (opcode == Instruction::Shl) return reduce(word * power_of_two(amount), width);
  return quotient(as_integer(word, width, opcode == Instruction::AShr), power_of_two(amount));
}

Term logic(unsigned opcode, Term a, Term b) {
  if (opcode == Instruction::And || opcode == Instruction::Mul) return a & b;
  return opcode == Instruction::Or ? a | b : (a & ~b) | (b & ~a);
}

Term extremum(Term a, Term b, bool is_minimum) {
  const Range range = is_minimum ? Range{.high = std::min(a->range.high, b->range.high)}
                                 : Range{.low = std::max(a->range.low, b->range.low)};
  return narrow(choose(is_minimum ? at_most(a, b) : at_most(b, a), a, b), range);
}

} // namespace

Term Evaluator::integer(const llvm::Operator& op) {
  const auto is_word = [&](const llvm::Value* value) {
    return value->getType()->isIntOrPtrTy() && widths(value->getType())[0] <= 64;
  };
  if (!is_word(&op) || !llvm::all_of(op.operands(), is_word)) return {};
  if (const auto* call = llvm::dyn_cast<llvm::CallBase>(&op)) return intrinsic(*call);
  if (const auto* address = llvm::dyn_cast<llvm::GEPOperator>(&op)) return step(*address);
  if (Instruction::isCast(op.getOpcode())) return convert(op);
  if (op.getNumOperands() != 2) return {};
  const Term a = word(op.getOperand(0));
  const Term b = word(op.getOperand(1));
  const unsigned width = widths(op.getOperand(0)->getType())[0];
  if (const auto* comparison = llvm::dyn_cast<llvm::ICmpInst>(&op)) return as_number(compare(*comparison, a, b, width));
  if (width > 1) return binary(op, a, b, width);
  if (Instruction::isIntDivRem(op.getOpcode()) || Instruction::isShift(op.getOpcode())) return {};
  return as_number(logic(op.getOpcode(), ~is_zero(a), ~is_zero(b)));
}

Term Evaluator::unwrapped(Term number) {
  const auto [plain, fits] = without_wraps(number);
  return decide(fits).is_true() ? plain : number;
}

Term Evaluator::number(Term word, unsigned width, bool is_signed) {
  const Term exact = as_integer(word, width, is_signed);
  const bool follows_data = word.depends_on(on::input | on::memory | on::atomic) &&
                            !has_node(word, Node::Kind::Choice) && !has_node(word, Node::Kind::Division);
  return exact != word && !follows_data && shows(within(word, Range::of_bits(width, is_signed))) ? word : exact;
}

/// Compilers ask whether two numbers are both small, or both not negative, with one test of `a | b`.
Term Evaluator::test_high_bits(const llvm::ICmpInst& comparison, unsigned width) {
  using namespace llvm::PatternMatch;
  const llvm::APInt* bound = nullptr;
  const llvm::APInt* bits = nullptr;
  const llvm::Value* both = comparison.getOperand(0);
  if (width == 1 || !match(comparison.getOperand(1), m_APInt(bound))) return {};
  llvm::ConstantRange small = llvm::ConstantRange::makeExactICmpRegion(comparison.getPredicate(), *bound);
  const bool is_negated = !small.contains(llvm::APInt::getZero(width));
  if (is_negated) small = small.inverse();
  if (!small.getLower().isZero() || !small.getUpper().isPowerOf2()) return {};
  unsigned low_bits = small.getUpper().logBase2();
  const llvm::Value* inner = nullptr;
  if (low_bits == 0 && match(both, m_And(m_Value(inner), m_APInt(bits))) && bits->isNegatedPowerOf2())
    std::tie(both, low_bits) = std::pair(inner, bits->countr_zero());
  else if (low_bits == 0 && match(both, m_LShr(m_Value(inner), m_APInt(bits))) && bits->ult(width))
    std::tie(both, low_bits) = std::pair(inner, static_cast<unsigned>(bits->getZExtValue()));

  // The operands of an instruction in a loop may have moved on since.
  const auto is_here = [&](const llvm::Value* value) {
    return llvm::isa<Instruction>(value) && llvm::cast<Instruction>(value)->getParent() == comparison.getParent();
  };
  std::array<const llvm::Value*, 2> sides{};
  if (low_bits < 31 || !is_here(both) || !is_here(comparison.getOperand(0)) ||
      !match(both, m_Or(m_Value(sides[0]), m_Value(sides[1]))))
    return {};
  Term are_small = terms_.truth(true);
  for (const llvm::Value* side : sides)
    are_small &= within(number(word(side), width, true), {0, power_of_two(low_bits) - 1});
  return is_negated ? ~are_small : are_small;
}

Term Evaluator::compare(const llvm::ICmpInst& comparison, Term a, Term b, unsigned width) {
  if (const Term test = test_high_bits(comparison, width)) return test;
  const llvm::CmpInst::Predicate predicate = comparison.getPredicate();
  const bool is_sign_test =
      b->range.lies_in({-1, 1}) && (comparison.isSigned() || !a.depends_on(on::thread | on::block | on::iteration));
  Term holds;
  if (comparison.isEquality()) {
    holds = same_word(a, b, width);
    if (has_node(holds, Node::Kind::Wrap)) holds = is_zero(number(reduce(a - b, width), width, true));
    if (predicate == llvm::CmpInst::ICMP_NE) holds = ~holds;
  } else {
    a = number(a, width, comparison.isSigned());
    b = number(b, width, comparison.isSigned());
    if (llvm::ICmpInst::isGT(predicate) || llvm::ICmpInst::isGE(predicate)) std::swap(a, b);
    holds = llvm::CmpInst::isStrictPredicate(predicate) ? less(a, b) : at_most(a, b);
  }
  // Signed division, Python's rounding and its negative indices all turn on signs that are seldom in doubt.
  if (!is_sign_test || !is_index(comparison) || holds.is_true() || holds.is_false()) return holds;
  return shows(holds) ? terms_.truth(true) : shows(~holds) ? terms_.truth(false) : holds;
}

Term Evaluator::binary(const llvm::Operator& op, Term a, Term b, unsigned width) {
  const unsigned opcode = op.getOpcode();
  switch (opcode) {
  case Instruction::Add: return reduce(a + b, width);
  case Instruction::Sub: return reduce(a - b, width);
  case Instruction::Mul: return reduce(reduce(a, width) * reduce(b, width), width);
  case Instruction::And: return bit_and(a, b, width);
  case Instruction::Or: return bit_or(a, b, width);
  case Instruction::Xor: return bit_xor(a, b, width);
  default: break;
  }
  if (Instruction::isIntDivRem(opcode)) {
    const bool is_signed = opcode == Instruction::SDiv || opcode == Instruction::SRem;
    // What is known here not to have wrapped is divided as it is, so that quotient and remainder add up to it again.
    a = unwrapped(as_integer(a, width, is_signed));
    b = unwrapped(as_integer(b, width, is_signed));
    if (b.constant() == 0) return {};
    const Integer divisor = b.constant().value_or(0);
    const bool is_natural = divisor > 0 && decide(non_negative(a)).is_true();
    if (opcode == Instruction::SDiv || opcode == Instruction::UDiv)
      return is_natural ? quotient(a, divisor) : divide(a, b);
    return is_natural ? remainder(a, divisor) : choose(decide(is_zero(b)), unknown(op)[0], a - divide(a, b) * b);
  }
  if (!Instruction::isShift(opcode)) return {};
  // LLVM gives no meaning to a shift by the width or more.
  const Term amount = as_unsigned(b, width);
  const Range amounts = amount->range;
  if (const bool is_signed = opcode == Instruction::AShr;
      opcode != Instruction::Shl && amount.constant() && amounts.low < width) {
    a = number(a, width, is_signed);
    const Term shifted = quotient(a, power_of_two(amounts.low));
    const bool is_sign = amounts.low == width - 1 && !shifted.constant();
    return is_sign && shows(within(a, {0, power_of_two(width - 1) - 1})) ? terms_.constant(0) : shifted;
  }
  if (amounts.low >= width || (!amount.constant() && !llvm::isa<Instruction>(op))) return {};
  const auto last = static_cast<unsigned>(std::min<Integer>(amounts.high, width - 1));
  Term result = amounts.high < width ? shift(opcode, a, last, width) : unknown(op)[0];
  for (unsigned each = last + 1; each-- > amounts.low;)
    result = choose(is_zero(amount - each), shift(opcode, a, each, width), result);
  return result;
}

Term Evaluator::convert(const llvm::Operator& op) {
  const llvm::Value* source = op.getOperand(0);
  const unsigned from = widths(source->getType())[0];
  const unsigned to = widths(op.getType())[0];
  if (op.getOpcode() == Instruction::AddrSpaceCast)
    return from == to ? generic_address(source) - launch_.window(op.getType()->getPointerAddressSpace()) : Term();
  const Term value = word(source);
  if (to == 1) return as_number(~is_zero(remainder(value, 2)));
  if (to <= from) return reduce(value, to);
  const Term wide = number(value, from, op.getOpcode() == Instruction::SExt);
  // A quotient's range tells nothing, since its divisor might be zero. And one in 32 bits should be seen to equal
  // the one in 64 that it stands in for.
  const auto* cast = llvm::dyn_cast<Instruction>(&op);
  const bool is_short_division =
      cast != nullptr && to == 64 && cast->getParent()->size() < 24 && divides(cast->getParent());
  return is_short_division || (value->range.high == Range::endless && !value.depends_on(on::iteration))
             ? unwrapped(wide)
             : wide;
}

Term Evaluator::step(const llvm::GEPOperator& op) {
  llvm::SmallMapVector<llvm::Value*, llvm::APInt, 4> scales;
  llvm::APInt offset(64, 0);
  if (layout_.getIndexTypeSizeInBits(op.getType()) != 64 || !op.collectOffset(layout_, 64, scales, offset)) return {};
  Term address = word(op.getPointerOperand()) + offset.getSExtValue();
  for (const auto& [index, scale] : scales) {
    const unsigned width = widths(index->getType())[0];
    address =
        address + (width < 64 ? number(word(index), width, true) : reduce(word(index), 64)) * scale.getSExtValue();
  }
  return reduce(address, 64);
}

Term Evaluator::intrinsic(const llvm::CallBase& call) {
  const unsigned width = widths(call.getType())[0];
  if (width == 1) return {};
  const auto operand = [&](unsigned index, bool is_signed) {
    return number(word(call.getArgOperand(index)), width, is_signed);
  };
  if (const auto* bound = llvm::dyn_cast<llvm::MinMaxIntrinsic>(&call)) {
    const bool is_minimum = llvm::ICmpInst::isLT(bound->getPredicate());
    const std::array sides = {operand(0, bound->isSigned()), operand(1, bound->isSigned())};
    for (const std::size_t side : {0, 1})
      if (is_index(call) && shows(at_most(sides[side], sides[1 - side]))) return sides[is_minimum ? side : 1 - side];
    return extremum(sides[0], sides[1], is_minimum);
  }
  switch (call.getIntrinsicID()) {
  case llvm::Intrinsic::abs: return extremum(operand(0, true), -operand(0, true), false);
  case llvm::Intrinsic::usub_sat: return extremum(operand(0, false) - operand(1, false), terms_.constant(0), false);
  case llvm::Intrinsic::expect: return word(call.getArgOperand(0));
  case llvm::Intrinsic::ctpop:
  case llvm::Intrinsic::ctlz:
  case llvm::Intrinsic::cttz:
    lose(word(call.getArgOperand(0)));
    return remainder(apply(nullptr, call.getCalledFunction()->getName().str(), call.getType(),
                           word(call.getArgOperand(0)), on::unmodelled)[0],
                     width + 1);
  default: return {};
  }
}

Term Evaluator::special_register(SpecialRegister read) {
  using enum SpecialRegister::Kind;
  switch (read.kind) {
  case ThreadIndex: return launch_.thread[read.axis];
  case BlockSize: return launch_.block_size[read.axis];
  case BlockIndex: return launch_.block[read.axis];
  case GridSize: return launch_.grid_size[read.axis];
  case Lane: return remainder(launch_.thread_rank(), warp_size);
  case WarpSize: return terms_.constant(warp_size);
  case DynamicSharedSize: return launch_.dynamic_shared;
  default: return {};
  }
}

} // namespace ferrule::proof
