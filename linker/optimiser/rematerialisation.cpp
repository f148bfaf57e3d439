// LLVM saves an instruction wherever it can by keeping a result, even across a whole loop:
//
//   if (n > 0) { a = row + 1; for (...) ... } else { b = row + 1; }
//   y[phi(a, b)] = sum;
//
// On a GPU the register is worth more. Seven such indices of an epilogue can push a matrix product over a step of
// occupancy. So a phi of one cheap expression is replaced by that expression, computed again.
//
// Likewise an index that was widened before a loop takes two registers throughout it. Widened where it is used, it
// takes one, and the widening is part of the multiply-add that makes the address.
#include "linker/optimiser/function_passes.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/Transforms/Utils/Local.h>

namespace ferrule::optimiser {
namespace {

using Values = llvm::SmallVector<llvm::Value*, 4>;

constexpr int max_depth = 4;

Values operands_of(const Values& instructions, unsigned index) {
  return llvm::to_vector<4>(llvm::map_range(
      instructions, [&](llvm::Value* instruction) { return llvm::cast<llvm::User>(instruction)->getOperand(index); }));
}

/// A value that reaches the block from all sides is available in it, unless it is the block's own from a time before.
bool are_one_expression(const Values& values, const llvm::BasicBlock& block, int depth) {
  const auto* first = llvm::dyn_cast<llvm::Instruction>(values.front());
  if (llvm::all_equal(values)) return first == nullptr || first->getParent() != &block;
  const auto is_alike = [&](const llvm::Value* value) {
    return llvm::isa<llvm::Instruction>(value) && llvm::cast<llvm::Instruction>(value)->isSameOperationAs(first);
  };
  return first != nullptr && depth < max_depth && llvm::isa<llvm::BinaryOperator, llvm::CastInst>(first) &&
         first->getType()->isIntegerTy() && !first->isIntDivRem() && llvm::all_of(values, is_alike) &&
         llvm::all_of(
             llvm::seq(first->getNumOperands()),
             [&](unsigned index) { return are_one_expression(operands_of(values, index), block, depth + 1); });
}

llvm::Value* compute_again(const Values& values, llvm::BasicBlock::iterator place) {
  if (llvm::all_equal(values)) return values.front();
  llvm::Instruction* copy = llvm::cast<llvm::Instruction>(values.front())->clone();
  for (llvm::Value* other : values) copy->andIRFlags(other);
  for (const unsigned index : llvm::seq(copy->getNumOperands()))
    copy->setOperand(index, compute_again(operands_of(values, index), place));
  copy->insertBefore(place);
  return copy;
}

void widen_indices_in_place(llvm::GetElementPtrInst& address, llvm::SmallVectorImpl<llvm::WeakTrackingVH>& replaced) {
  for (llvm::Use& index : address.indices()) {
    auto* widening = llvm::dyn_cast<llvm::CastInst>(index.get());
    if (widening == nullptr || !llvm::isa<llvm::SExtInst, llvm::ZExtInst>(widening) ||
        !widening->getSrcTy()->isIntegerTy(32) || widening->getParent() == address.getParent())
      continue;
    llvm::Instruction* copy = widening->clone();
    copy->insertBefore(address.getIterator());
    index.set(copy);
    replaced.emplace_back(widening);
  }
}

} // namespace

bool rematerialise(llvm::Function& function, llvm::FunctionAnalysisManager& /*analyses*/) {
  llvm::SmallVector<llvm::WeakTrackingVH> replaced;
  for (llvm::BasicBlock& block : function) {
    for (llvm::PHINode& phi : block.phis()) {
      const Values incoming(phi.incoming_values());
      if (incoming.empty() || !are_one_expression(incoming, block, 0)) continue;
      phi.replaceAllUsesWith(compute_again(incoming, block.getFirstInsertionPt()));
      replaced.emplace_back(&phi);
    }
  }
  for (llvm::Instruction& instruction : llvm::instructions(function))
    if (auto* address = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction))
      widen_indices_in_place(*address, replaced);
  const bool changed = !replaced.empty();
  llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(replaced);
  return changed;
}

} // namespace ferrule::optimiser
