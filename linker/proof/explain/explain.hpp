// From a solver's counterexample to a finding. The solver sees an abstraction of the code, so its counterexample may be
// false. It is therefore replayed, with its sizes and threads as constants and the data left open:
//
//   it happens in the replay, at small sizes      Certain: an error
//   it happens for some data, or at huge sizes    Possible: a warning, with advice
//   the replay does not show it                   nothing, and the property stays undecided
#pragma once

#include "linker/proof/bounds_conditions.hpp"
#include "linker/proof/explain/counterexample.hpp"
#include "linker/report/finding.hpp"

namespace ferrule::proof {

std::optional<Finding> explain_bounds(ProofContext& context, const VerificationCondition& condition,
                                      Counterexample& example);

/// A race that takes particular contents of an index array. `a` and `b` are accesses of `trace`, which meet if `race`
/// holds. `is_in_one_warp` says that only lanes of one warp can make them together.
std::optional<Finding> explain_race_by_data(ProofContext& context, const Trace& trace, const SymbolicAccess& a,
                                            const SymbolicAccess& b, Term race, Counterexample& example,
                                            bool is_in_one_warp);

/// The example's two threads go different ways at `branch`.
std::optional<Finding> explain_divergence(ProofContext& context, const llvm::Instruction& branch,
                                          Counterexample& example);

} // namespace ferrule::proof
