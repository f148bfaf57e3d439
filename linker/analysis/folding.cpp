#include "linker/analysis/folding.hpp"

#include "frontends/ir/assembly.hpp"

#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/IR/Operator.h>

namespace ferrule {

llvm::Constant* fold(llvm::Value* value, KnownConstants& known, int depth) {
  constexpr int max_depth = 64;
  if (auto* constant = llvm::dyn_cast<llvm::Constant>(value)) return constant;
  if (const auto found = known.find(value); found != known.end()) return found->second;
  auto* instruction = llvm::dyn_cast<llvm::Instruction>(value);
  if (instruction == nullptr || depth > max_depth || llvm::isa<llvm::PHINode, llvm::AllocaInst>(instruction) ||
      instruction->mayReadOrWriteMemory())
    return nullptr;
  // The GPU may fuse or approximate what would be rounded here.
  if (llvm::isa<llvm::FPMathOperator>(instruction) && !llvm::isa<llvm::FCmpInst>(instruction)) return nullptr;
  llvm::SmallVector<llvm::Constant*, 4> operands;
  for (llvm::Value* operand : instruction->operands())
    if (operands.emplace_back(fold(operand, known, depth + 1)) == nullptr) return known[value] = nullptr;
  return known[value] = llvm::ConstantFoldInstOperands(instruction, operands, instruction->getDataLayout());
}

std::optional<Space> space_tested_by(const llvm::Instruction& instruction) {
  llvm::StringRef name = Assembly::of(instruction) ? opcode_of(instruction) : nvvm_name(instruction);
  if (!name.consume_front("isspacep.")) return std::nullopt;
  if (name.starts_with("shared")) return Space::Shared;
  return name == "global" ? std::optional(Space::Global) : name == "local" ? std::optional(Space::Local) : std::nullopt;
}

llvm::Value* condition_of(const llvm::BasicBlock& block) {
  const llvm::Instruction* end = block.getTerminator();
  if (const auto* choice = llvm::dyn_cast<llvm::SwitchInst>(end)) return choice->getCondition();
  const auto* branch = llvm::dyn_cast<llvm::BranchInst>(end);
  return branch != nullptr && branch->isConditional() ? branch->getCondition() : nullptr;
}

const llvm::BasicBlock* chosen_successor(const llvm::BasicBlock& block, KnownConstants& known) {
  llvm::Value* condition = condition_of(block);
  const auto* outcome =
      condition != nullptr ? llvm::dyn_cast_or_null<llvm::ConstantInt>(fold(condition, known)) : nullptr;
  if (outcome == nullptr) return nullptr;
  const auto* choice = llvm::dyn_cast<llvm::SwitchInst>(block.getTerminator());
  return choice != nullptr ? choice->findCaseValue(outcome)->getCaseSuccessor()
                           : block.getTerminator()->getSuccessor(outcome->isZero() ? 1 : 0);
}

} // namespace ferrule
