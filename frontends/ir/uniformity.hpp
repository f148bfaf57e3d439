// Uniformity analysis: which values may differ between the threads of a group, and which code only some of them run.
//
// Divergence starts at sources, such as the thread's index, and spreads in three ways:
//
//   t = threadIdx.x;          a source
//   c = t < n;                by data: whatever uses a divergent value, and a local variable that it is stored in
//   if (c) { a = 1; f(); }    by control: all blocks between a divergent branch and its post-dominator
//   b = phi(a, 2);            at the join: a phi that merges different values from those blocks
//
// What is left is uniform. LLVM has such an analysis too, but for a warp only, and on NVPTX it takes every call to
// diverge. Here the caller's rules say what the group is: the checks ask about a warp or a block, and the tile frontend
// about the threads of a tile program, with or without its producer.
#pragma once

#include <llvm/ADT/MapVector.h>
#include <llvm/IR/Instructions.h>

namespace llvm {
class PostDominatorTree;
} // namespace llvm

namespace ferrule {

class Uniformity {
public:
  struct Rules {
    /// Whether its result may differ even if its operands do not. For a copy: whether what it reads may.
    llvm::function_ref<bool(const llvm::Instruction&)> is_source;
    /// Whether the user's result is uniform even if this operand is not, as a vote's is.
    llvm::function_ref<bool(const llvm::Use&)> is_absorbed;
    /// If given, it may know that all threads go one way at a branch on a divergent value.
    llvm::function_ref<bool(const llvm::BasicBlock&)> is_uniform_branch;
    bool are_arguments_divergent = false;
  };

  Uniformity(const llvm::Function& function, const llvm::PostDominatorTree& post_dominators, const Rules& rules);

  bool is_divergent(const llvm::Value* value) const { return sources_.contains(value); }
  /// A source that its divergence stems from. Null if it is uniform.
  const llvm::Value* source_of(const llvm::Value* value) const { return sources_.lookup(value); }
  /// A branch that may keep some threads from the block. Null if they enter it together.
  const llvm::Instruction* divergent_branch(const llvm::BasicBlock* block) const { return branches_.lookup(block); }

private:
  void spread_by_control(const llvm::Instruction& branch, const llvm::BasicBlock* join);

  /// For each divergent value. It is also the work list.
  llvm::MapVector<const llvm::Value*, const llvm::Value*> sources_;
  llvm::DenseMap<const llvm::BasicBlock*, const llvm::Instruction*> branches_;
};

} // namespace ferrule
