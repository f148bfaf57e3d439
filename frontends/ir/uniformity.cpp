#include "frontends/ir/uniformity.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;
using llvm::Value;

llvm::SmallVector<const Value*> variables_written_by(const Instruction& instruction) {
  llvm::SmallVector<const Value*> objects;
  if (llvm::isa<llvm::StoreInst, llvm::MemIntrinsic>(instruction))
    llvm::getUnderlyingObjects(instruction.getOperand(llvm::isa<llvm::StoreInst>(instruction) ? 1 : 0), objects,
                               nullptr, 0);
  llvm::erase_if(objects, [](const Value* object) { return !llvm::isa<llvm::AllocaInst>(object); });
  return objects;
}

} // namespace

Uniformity::Uniformity(const llvm::Function& function, const llvm::PostDominatorTree& post_dominators,
                       const Rules& rules) {
  if (rules.are_arguments_divergent)
    for (const llvm::Argument& argument : function.args()) sources_.insert({&argument, &argument});
  for (const Instruction& instruction : llvm::instructions(function))
    if ((!instruction.getType()->isVoidTy() || llvm::isa<llvm::MemTransferInst>(instruction)) &&
        rules.is_source(instruction))
      sources_.insert({&instruction, &instruction});

  for (std::size_t next = 0; next < sources_.size(); ++next) {
    const auto [value, source] = sources_.begin()[next];
    for (const llvm::Use& use : value->uses())
      if (!rules.is_absorbed(use)) sources_.insert({use.getUser(), source});
    const auto* instruction = llvm::dyn_cast<Instruction>(value);
    if (instruction == nullptr) continue;
    for (const Value* variable : variables_written_by(*instruction)) sources_.insert({variable, source});

    // A branch inside a divergent region adds nothing to it.
    const BasicBlock* block = instruction->getParent();
    if (!instruction->isTerminator() || instruction->getNumSuccessors() < 2 || branches_.contains(block) ||
        (rules.is_uniform_branch && rules.is_uniform_branch(*block)))
      continue;
    const auto* node = post_dominators.getNode(block);
    spread_by_control(*instruction,
                      node != nullptr && node->getIDom() != nullptr ? node->getIDom()->getBlock() : nullptr);
  }
}

/// `join` is null if the paths meet only at the function's end.
void Uniformity::spread_by_control(const Instruction& branch, const BasicBlock* join) {
  const Value* source = source_of(&branch);
  llvm::SetVector<const BasicBlock*> region;
  region.insert_range(llvm::successors(&branch));
  for (std::size_t index = 0; index < region.size(); ++index) {
    const BasicBlock* block = region[index];
    if (block == join) continue;
    region.insert_range(llvm::successors(block));
    if (branches_.try_emplace(block, &branch).second)
      for (const Instruction& instruction : *block) sources_.insert({&instruction, source});
  }
  if (join == nullptr) return;
  for (const llvm::PHINode& phi : join->phis()) {
    llvm::SmallPtrSet<const Value*, 2> merged;
    for (const auto& [value, from] : llvm::zip(phi.incoming_values(), phi.blocks()))
      if (from == branch.getParent() || (from != join && region.contains(from))) merged.insert(value);
    if (merged.size() > 1) sources_.insert({&phi, source});
  }
}

} // namespace ferrule
