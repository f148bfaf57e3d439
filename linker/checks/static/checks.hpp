// The static checks. They need no solver: they decide what follows from provenance, uniformity and constants, and go
// by a summary at each call across a boundary. What they leave open goes to the symbolic checks.
#pragma once

#include "linker/analysis/behaviour.hpp"
#include "linker/checks/obligations.hpp"
#include "linker/checks/summary.hpp"

namespace ferrule::static_checks {

struct Context {
  const CheckedFunction& function;
  const LinkedFunction& linked;
  const Behaviour& behaviour;
  const Summaries& summaries;
  /// Where the address of a local variable outlives its function, if one does. Inlining hides that from the checks.
  const Location* dangling_address;

  /// Null for a function that is not checked yet, such as this one in a recursion.
  const Summary* summary_of(const llvm::Function& callee) const {
    const auto found = summaries.find(&callee);
    return found == summaries.end() ? nullptr : &found->second;
  }
};

struct Result {
  Findings findings;
  /// More could be decided once the function is inlined into its callers.
  bool needs_caller = false;
};

Findings check_signature(const Context& context);
Result check_access(const Context& context);
Result check_aliasing(const Context& context);
Result check_bounds(const Context& context);
Result check_initialisation(const Context& context);

/// `knows_all_writes` says that access is proved. It also finds out what the function needs of its callers.
Result check_barriers(const Context& context, bool knows_all_writes, CollectiveNeeds& needs);

Result check_races(const Context& context, bool knows_all_writes, const CollectiveNeeds& needs);
/// As if the function's arrays were private to the calling thread.
Result check_races_beyond_arguments(const Context& context);

/// The contract, with what it leaves unsaid taken from the code.
Contract infer_contract(const LinkedFunction& function, const Summary& summary);

} // namespace ferrule::static_checks
