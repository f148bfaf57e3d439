// A backward slice: the checks whose failure could change which way a branch goes. It follows operands, the branches
// that choose between values, and memory, from each load to the stores into the same object.
#pragma once

#include "frontends/simt/dialect.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/IR/CycleInfo.h>

namespace ferrule::simt {

struct Dependences {
  /// Guards and reports, as this thread runs them.
  llvm::SetVector<llvm::Instruction*> checks;
  /// Those whose zeros come from other threads, at one of the `meetings`.
  llvm::SetVector<llvm::Instruction*> checks_of_others;
  llvm::SetVector<llvm::Instruction*> meetings;
  /// The loads and the calls.
  std::vector<llvm::Instruction*> reads;
  /// Whether one of them calls a function of another input, whose checks cannot be seen.
  bool has_imports = false;
};

class DependenceTracer {
public:
  DependenceTracer(llvm::Function& function, const llvm::DominatorTree& dominators, const Dialect& dialect);

  /// Of the branches that end these blocks, and of those in `cycle` that decide whether they are reached.
  Dependences trace(llvm::ArrayRef<llvm::BasicBlock*> blocks, const llvm::Cycle* cycle) const;

private:
  class Slice;

  const llvm::DominatorTree& dominators_;
  const Dialect& dialect_;
  /// For each block, those whose branches decide directly whether it runs.
  llvm::DenseMap<const llvm::BasicBlock*, llvm::SmallVector<llvm::BasicBlock*, 2>> deciders_;
  /// The operands through which memory is written.
  std::vector<llvm::Use*> writes_;
  std::vector<llvm::Instruction*> barriers_;
};

} // namespace ferrule::simt
