// A backward slice: the run-time checks whose failure could change which way a branch goes. loops.cpp needs it, because
// a load that fails its check gives zero. In
//
//   Array<int, 1> last;
//   do last[0] = x[i++]; while (last[0] != 5);
//
// the branch uses a load from `last`, which reads the store to `last`, whose value is guarded by the check of `x[i++]`.
//
// The slice follows operands, the control dependences of phis, and memory, from each load to the stores that may
// overlap it. A value that has come through a shuffle, a vote or shared memory is another thread's, so the checks found
// beyond that point are kept apart.
#pragma once

#include "frontends/simt/dialect.hpp"
#include "frontends/simt/verifier/targets.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/IR/CycleInfo.h>

namespace ferrule::simt {

struct Dependences {
  /// This thread's checks: guard markers, fault reports, and calls of imports, whose own checks cannot be seen.
  llvm::SetVector<llvm::Instruction*> checks;
  /// Checks in other threads, whose zeros reach this one through one of the `collectives`: a barrier, shuffle or vote.
  llvm::SetVector<llvm::Instruction*> checks_of_others;
  llvm::SetVector<llvm::Instruction*> collectives;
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
  /// For each block, the blocks on which it is directly control-dependent.
  llvm::DenseMap<const llvm::BasicBlock*, llvm::SmallVector<llvm::BasicBlock*, 2>> control_dependences_;
  /// The operands through which memory is written.
  std::vector<llvm::Use*> writes_;
  std::vector<Place> written_;
  std::vector<llvm::Instruction*> barriers_;
  std::optional<verifier::Targets> targets_;
};

} // namespace ferrule::simt
