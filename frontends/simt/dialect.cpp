#include "frontends/simt/dialect.hpp"

#include "frontends/ir/safe_code.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt {

Group Dialect::group_of(const llvm::Instruction& instruction) const {
  // A block's vote would not keep a cluster together.
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
  if (is_import(instruction) || (call != nullptr && call->getCalledOperand()->getName() == marker::sync_cluster))
    return Group::Unknown;
  const auto* intrinsic = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
  if (intrinsic == nullptr || !intrinsic->getCalledFunction()->isConvergent()) return Group::Thread;
  // An unsafe block may name a part of the block, or of the warp.
  if (const llvm::StringRef name = intrinsic->getCalledFunction()->getName(); name.contains("barrier.cta"))
    return name.ends_with("aligned.all") ? Group::Block : Group::Unknown;
  const auto* lanes = intrinsic->arg_empty() ? nullptr : llvm::dyn_cast<llvm::ConstantInt>(intrinsic->getArgOperand(0));
  return lanes != nullptr && lanes->isMinusOne() ? Group::Warp : Group::Unknown;
}

Dialect::Vote Dialect::emit_vote(llvm::IRBuilder<>& ir, llvm::Value* holds, Group group) const {
  llvm::CallInst* ballot = ferrule::emit_vote(ir, holds, group == Group::Block);
  return {ballot, ballot};
}

} // namespace ferrule::simt
