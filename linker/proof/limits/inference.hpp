// Guesses the limits on a launch under which a proof of bounds would go through.
#pragma once

#include "linker/proof/bounds_conditions.hpp"

namespace ferrule::proof {

/// `accesses` and `conditions` are what could not be proved. Each limit is an expression in the contract's names.
std::vector<std::string> infer_limits(ProofContext& context, llvm::ArrayRef<SymbolicAccess> accesses,
                                      llvm::ArrayRef<VerificationCondition> conditions);

} // namespace ferrule::proof
