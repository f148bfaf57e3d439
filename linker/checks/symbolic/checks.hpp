// The symbolic checks. Each asks the solver about a trace, for every launch that the contract admits.
#pragma once

#include "linker/checks/obligations.hpp"
#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

struct BoundsResult {
  Findings findings;
  /// The trace, with each access in the form in which it is known to lie inside its region, or is taken to.
  Trace in_bounds;
};

/// With `is_guarding` it goes on after a failure, since each access that it proves saves a check in the kernel.
BoundsResult check_bounds(ProofContext& context, const Trace& trace, bool is_guarding);

Findings check_aliasing(ProofContext& context, const Trace& trace);

/// It takes for granted that the accesses are in bounds. `may_be_guarded` says that a check may stand in for a proof.
Findings check_races(ProofContext& context, const BoundsResult& bounds, bool may_be_guarded);

/// Sets `assumes_no_races` if a branch is uniform only as long as there is none.
Findings check_barriers(ProofContext& context, const Trace& trace, bool& assumes_no_races);

/// What each check starts from: the obligations of what no thread does are discharged.
Findings discharge_unreached(const ProofContext& context, const Trace& trace, Property property);

/// Looking on would cost more than it could tell.
inline bool has_enough(const Findings& findings) {
  return findings.all().size() >= 4 || findings.has(Finding::Kind::Certain);
}

} // namespace ferrule::proof
