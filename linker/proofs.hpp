// Runs proofs on all cores, and keeps their results in the cache.
#pragma once

#include "linker/checks/symbolic/prover.hpp"

namespace ferrule {

/// A result does not depend on the thread, on the cache, or on what else is being proved.
std::vector<proof::ProofResult> prove_all(const Program& program, llvm::ArrayRef<proof::ProofTask> tasks);

} // namespace ferrule
