// The symbolic checks. Each asks the solver about a trace, for every launch that the contract admits.
#pragma once

#include "linker/checks/index_check.hpp"
#include "linker/checks/obligations.hpp"
#include "linker/checks/overflow_check.hpp"
#include "linker/proof/bounds_conditions.hpp"
#include "linker/proof/explain/fault_search.hpp"
#include "linker/proof/order/happens_before.hpp"

namespace ferrule::proof {

/// An instruction, and the part of it.
using AccessName = std::pair<const llvm::Instruction*, unsigned>;
using AccessNames = llvm::DenseSet<AccessName>;

struct BoundsResult {
  Findings findings;
  /// The trace, with each access in the form in which it is known to lie inside its region, or is taken to.
  Trace in_bounds;
  /// What was not proved: accesses that may leave their regions, and conditions of calls.
  std::vector<SymbolicAccess> open_accesses;
  std::vector<VerificationCondition> open_conditions;
  /// Those that have an overflow check. Their offsets tell their indices.
  AccessNames checked_for_overflow;
};

/// With `is_guarding` it goes on after a failure, since each access that it proves saves a check in the kernel.
/// What is `known` has been proved for more launches than these.
BoundsResult check_bounds(ProofContext& context, const Trace& trace, bool is_guarding, const Findings& known);

/// Adds to the context's `skippable_loads`, and returns whether there were new ones. Bounds must then be proved again.
bool find_skippable_loads(ProofContext& context, const Trace& trace, const Findings& bounds);

/// For those of the `open` accesses that it can find one for. They are accesses of `trace`.
std::vector<IndexCheck> find_index_checks(ProofContext& context, const Trace& trace,
                                          llvm::ArrayRef<SymbolicAccess> open);

AccessNames accesses_without_wraps(const Trace& in_bounds);
/// For the accesses to arrays that are written. Those that get a check lose their wraps in `bounds.in_bounds`.
std::vector<OverflowCheck> add_overflow_checks(ProofContext& context, const Trace& trace, BoundsResult& bounds,
                                               const AccessNames& plain_within_limits);

Findings check_aliasing(ProofContext& context, const Trace& trace);

/// What the checks of several threads share.
struct Concurrency {
  HappensBefore order;
  FaultSearch faults;
};

using Regions = llvm::SmallPtrSet<const Region*, 4>;

struct RaceResult {
  Findings findings;
  /// The arrays in shared memory that are free of races.
  Regions race_free;
};
enum class Memories : bool { Shared, All };
/// It takes for granted that the accesses are in bounds.
RaceResult check_races(ProofContext& context, Concurrency& concurrency, const BoundsResult& bounds, Memories memories);

/// A quick try, which stops at the first pair of accesses that may race.
bool are_global_races_ruled_out(ProofContext& context, Concurrency& concurrency, const BoundsResult& bounds);

/// `in_bounds` has the same accesses as the trace that `concurrency` is about, with plainer offsets.
Findings check_initialisation(ProofContext& context, Concurrency& concurrency, const Trace& in_bounds,
                              const Regions& race_free);

/// Sets `assumes_no_races` if a branch is uniform only as long as there is none.
Findings check_barriers(ProofContext& context, Concurrency& concurrency, bool& assumes_no_races);
/// The part of that which is about mbarriers and named barriers. Nothing if they are proved.
std::optional<Finding> check_pipelines(ProofContext& context, HappensBefore& order);

/// What each check starts from: the obligations of what no thread does are discharged.
Findings discharge_unreached(const ProofContext& context, const Trace& trace, Property property);

/// An unrolled loop repeats one failure many times. After so many in one array, the budget is kept for the others.
constexpr unsigned max_failures = 3;

/// Looking on would cost more than it could tell.
inline bool has_enough(const Findings& findings) {
  return findings.all().size() >= 4 || findings.has(Finding::Kind::Certain);
}

} // namespace ferrule::proof
