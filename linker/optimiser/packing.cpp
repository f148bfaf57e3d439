// Two f16 or bf16 values that share a word reach the back end as `low | high << 16`, or as `x * 65537` if they are one
// value. ptxas takes that literally. Given `mov.b32 word, {low, high}` instead, it folds the move into the conversion
// that makes the halves, or into the instruction that uses them.
//
// So each half of an `or` or a `mul` is traced back through the shifts, masks and extensions that only move it. In
// `(x >> 16) | (y << 16)` the low half is half 1 of x and the high half is half 0 of y. If both halves have such a
// source, the word is rebuilt as a vector of two i16, which the back end emits as that `mov`.
#include "linker/optimiser/function_passes.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/PatternMatch.h>
#include <llvm/Transforms/Utils/Local.h>

namespace ferrule::optimiser {
namespace {

using llvm::Value;
using namespace llvm::PatternMatch;

constexpr unsigned half_bits = 16;
constexpr int max_depth = 8;

/// Sixteen bits of a value. Without a value, zeros.
struct Half {
  Value* value = nullptr;
  unsigned index = 0;
};

unsigned count_halves(const Value* value) {
  return value->getType()->isIntegerTy() && value->getType()->getIntegerBitWidth() % half_bits == 0
             ? value->getType()->getIntegerBitWidth() / half_bits
             : 0;
}

/// Where a half comes from, through instructions that only move halves about.
Half trace(Half half, int depth = 0) {
  const auto [value, index] = half;
  if (index >= count_halves(value)) return {};
  if (depth == max_depth) return half;
  Value* left = nullptr;
  Value* right = nullptr;
  const llvm::APInt* number = nullptr;
  const auto from = [&](Value* source, unsigned place) { return trace({source, place}, depth + 1); };
  if (match(value, m_ZExt(m_Value(left))) && count_halves(left) != 0) return from(left, index);
  if (match(value, m_LogicalShift(m_Value(left), m_APInt(number))) && number->ult(64) && number->urem(half_bits) == 0) {
    const unsigned distance = number->getZExtValue() / half_bits;
    if (!match(value, m_Shl(m_Value(), m_Value()))) return from(left, index + distance);
    return index < distance ? Half() : from(left, index - distance);
  }
  if (match(value, m_And(m_Value(left), m_APInt(number)))) {
    const llvm::APInt mask = number->extractBits(half_bits, index * half_bits);
    return mask.isZero() ? Half() : mask.isAllOnes() ? from(left, index) : half;
  }
  if (match(value, m_Mul(m_Value(left), m_SpecificInt(0x10001))) && count_halves(value) == 2 &&
      from(left, 1).value == nullptr)
    return from(left, 0);
  if (match(value, m_Or(m_Value(left), m_Value(right)))) {
    const Half first = from(left, index);
    const Half second = from(right, index);
    return first.value == nullptr ? second : second.value == nullptr ? first : half;
  }
  return half;
}

Value* emit_half(llvm::IRBuilder<>& ir, Half half) {
  Value* value = half.index < 2 ? half.value : ir.CreateLShr(half.value, half.index / 2 * 32);
  if (count_halves(value) == 1) return value;
  Value* word = ir.CreateTrunc(value, ir.getInt32Ty());
  return ir.CreateExtractElement(ir.CreateBitCast(word, llvm::FixedVectorType::get(ir.getInt16Ty(), 2)),
                                 half.index % 2);
}

Value* emit_pair(llvm::IRBuilder<>& ir, Value* low, Value* high) {
  Value* vector = ir.CreateInsertElement(llvm::FixedVectorType::get(low->getType(), 2), low, std::uint64_t{0});
  return ir.CreateBitCast(ir.CreateInsertElement(vector, high, 1),
                          ir.getIntNTy(2 * low->getType()->getIntegerBitWidth()));
}

} // namespace

bool simplify_packing(llvm::Function& function, llvm::FunctionAnalysisManager& /*analyses*/) {
  llvm::SmallVector<llvm::WeakTrackingVH> replaced;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    const unsigned count = count_halves(&instruction);
    if ((count != 2 && count != 4) ||
        !llvm::is_contained({llvm::Instruction::Or, llvm::Instruction::Mul}, instruction.getOpcode()))
      continue;
    llvm::SmallVector<Half, 4> halves;
    for (unsigned index = 0; index < count; ++index) halves.push_back(trace({&instruction, index}));
    // Two whole words are put together for nothing as it is.
    const auto is_unfit = [&](Half half) {
      return half.value == nullptr || half.value == &instruction || (count == 4 && count_halves(half.value) != 1);
    };
    if (llvm::any_of(halves, is_unfit)) continue;
    llvm::IRBuilder<> ir(&instruction);
    const auto word = [&](unsigned first) {
      Value* low = emit_half(ir, halves[first]);
      return emit_pair(ir, low, emit_half(ir, halves[first + 1]));
    };
    Value* low = word(0);
    instruction.replaceAllUsesWith(count == 2 ? low : emit_pair(ir, low, word(2)));
    replaced.emplace_back(&instruction);
  }
  return llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(replaced);
}

} // namespace ferrule::optimiser
