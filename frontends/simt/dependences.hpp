// A backward slice: the checks whose failure could change which way a branch goes. It follows operands, the branches
// that choose between values, and memory, from each load to the stores into the same object.
#pragma once

#include "frontends/simt/dialect.hpp"
#include "frontends/simt/verifier/targets.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/IR/CycleInfo.h>

namespace ferrule::simt {

struct Dependences {
  /// Guards, reports, and calls of imports, whose own checks cannot be seen. As this thread runs them.
  llvm::SetVector<llvm::Instruction*> checks;
  /// Those whose zeros come from other threads, at one of the `meetings`.
  llvm::SetVector<llvm::Instruction*> checks_of_others;
  llvm::SetVector<llvm::Instruction*> meetings;
};

class DependenceTracer {
public:
  DependenceTracer(llvm::Function& function, const llvm::DominatorTree& dominators, const Dialect& dialect);

  /// Of the branches that end these blocks, and of those in `cycle` that decide whether they are reached.
  Dependences trace(llvm::ArrayRef<llvm::BasicBlock*> blocks, const llvm::Cycle* cycle);

private:
  class Slice;

  /// What an access may touch.
  struct Place {
    Place(const llvm::Use& address, const verifier::Targets& targets);
    bool is_shared() const;
    bool may_overlap(const Place& other, bool is_in_kernel) const;

    llvm::SmallPtrSet<const llvm::Value*, 2> objects;
    bool is_writable = false;
    /// From the start of the object, if that is known.
    std::optional<std::pair<std::int64_t, std::int64_t>> bytes;
  };

  /// Most loops never need it, so it is computed at the first read, and `written_` with it.
  const verifier::Targets& targets();

  const llvm::Function& function_;
  const llvm::DominatorTree& dominators_;
  const Dialect& dialect_;
  /// For each block, those whose branches decide directly whether it runs.
  llvm::DenseMap<const llvm::BasicBlock*, llvm::SmallVector<llvm::BasicBlock*, 2>> deciders_;
  /// The operands through which memory is written.
  std::vector<llvm::Use*> writes_;
  std::vector<Place> written_;
  std::vector<llvm::Instruction*> barriers_;
  std::optional<verifier::Targets> targets_;
};

} // namespace ferrule::simt
