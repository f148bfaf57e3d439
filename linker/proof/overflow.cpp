#include "linker/proof/overflow.hpp"

#include "linker/proof/order/writers.hpp"

#include <llvm/ADT/DenseSet.h>

namespace ferrule::proof {
namespace {

class Induction {
public:
  Induction(ProofContext& context, const Trace& trace) : context_(context), terms_(context.terms), trace_(trace) {}

  /// Only stores carry the induction, since the check of a load goes if its value is not used.
  bool shows_to_fit(const SymbolicAccess& original, const SymbolicAccess& inside) {
    const Term fits = without_wraps(inside.offset).second;
    const Term fails = inside.path_condition & is_in_real_iteration(terms_, trace_, inside.when) & ~fits;
    Term known = terms_.truth(true);
    for (const auto& [claim, fact] : shown_)
      if (!common_part(claim, fits).is_true()) known &= fact;
    if (context_.rules_out(fails & known, Lemmas::Few)) return true;
    if (!writes(inside.kind) || !context_.rules_out(fails & known & before(original, inside, fits), Lemmas::Few))
      return false;
    Substitution same;
    if (shown_.size() < max_facts) shown_.emplace_back(fits, if_made(original, same, fits));
    return true;
  }

private:
  static constexpr std::size_t max_facts = 4;

  Term if_made(const SymbolicAccess& store, Substitution& renaming, Term consequence) {
    Term facts = terms_.truth(true);
    const Term happens = surely_happens(trace_, store, renaming, facts);
    return facts & implies(happens, renaming(consequence));
  }

  /// What holds of the same store in the block, the thread and the iteration before.
  Term before(const SymbolicAccess& original, const SymbolicAccess& inside, Term fits) {
    const Launch& launch = context_.launch;
    const Lanes counters = inside.when.counters();
    Term holds = terms_.truth(true);
    for (const Term index : llvm::concat<const Term>(launch.block, launch.thread, counters)) {
      if (index.constant() || !inside.offset.depends_on(index->sources)) continue;
      Substitution earlier;
      earlier.set(index, index - 1);
      if (!llvm::is_contained(counters, index))
        earlier.set(launch.identity, terms_.variable("", {}, launch.identity->sources));
      const Term is_inside = inside.region->layout->contains(inside.offset, inside.bytes);
      holds &= implies(non_negative(index - 1), if_made(original, earlier, fits & is_inside));
    }
    return holds;
  }

  ProofContext& context_;
  Terms& terms_;
  const Trace& trace_;
  /// What has been shown to fit, and the formula that says so of the store's thread.
  std::vector<std::pair<Term, Term>> shown_;
};

} // namespace

void rule_out_overflow(ProofContext& context, const Trace& trace, Trace& in_bounds) {
  Induction induction(context, trace);
  llvm::DenseSet<const Region*> written;
  for (const bool is_for_writes : {true, false}) {
    for (auto&& [original, access] : llvm::zip(trace.accesses, in_bounds.accesses)) {
      const Region* region = access.region;
      if (writes(access.kind) != is_for_writes || region == nullptr || !region->layout || !region->is_stated ||
          !region->layout->is_dense() || region->visibility != Region::Visibility::Grid ||
          (!is_for_writes && !written.contains(region)))
        continue;
      written.insert(region);
      const auto [plain, fits] = without_wraps(access.offset);
      if (fits.is_true()) continue;
      if (!induction.shows_to_fit(original, access)) return;
      access.offset = plain;
      access.path_condition = original.path_condition & fits & region->layout->contains(plain, access.bytes);
    }
  }
}

} // namespace ferrule::proof
