// Runs one or two whole blocks of one launch, with the data left open, and finds the faults that happen whatever it is.
//
// It shares only the executor with the proofs, and knows nothing of protocols or invariants. So a kernel that is beyond
// the prover can still be shown to be wrong.
#pragma once

#include "linker/proof/simulation/scheduler.hpp"

namespace ferrule::proof {

struct Simulation {
  /// Each substitution has the launch's sizes and one block's index.
  Simulation(ProofContext& context, llvm::ArrayRef<Substitution> indices);

  std::deque<ReplayedBlock> blocks;
  /// The first of each kind.
  std::optional<Conflict> race;
  std::optional<Party> unwritten_read;
  /// The same, of a variable that is kept in registers: what it starts as, and the thread.
  std::optional<std::pair<const llvm::Instruction*, unsigned>> unwritten_variable;
  /// Of the first block.
  BlockOutcome outcome;
};

} // namespace ferrule::proof
