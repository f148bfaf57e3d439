#include "linker/proof/explain/assumptions.hpp"
#include "linker/proof/explain/explain.hpp"
#include "linker/report/wording.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

/// Whether threads may be ordered in some way that the proof does not follow.
bool has_hidden_order(const ProofContext& context, const Trace& trace, bool is_in_one_warp) {
  for (llvm::Instruction& instruction : llvm::instructions(context.function.ir)) {
    const Effects effects = effects_of(instruction);
    const Convergence scope = effects.convergence;
    if (effects.unmodelled && (effects.unmodelled->may_synchronise() || scope == Convergence::Warpgroup)) return true;
    if (uses_mbarrier(effects) || scope == Convergence::Partial || (scope == Convergence::Warp && is_in_one_warp))
      return true;
  }
  for (const auto& [block, branches] : trace.branches)
    if (llvm::any_of(branches, [](const Branch& branch) { return branch.condition.depends_on(on::atomic); }))
      return true;
  return false;
}

} // namespace

std::optional<Finding> explain_race_by_data(ProofContext& context, const Trace& trace, const SymbolicAccess& a,
                                            const SymbolicAccess& b, Term race, Counterexample& example,
                                            bool is_in_one_warp) {
  const CheckedFunction& function = context.function;
  const auto may_be_meant = [](const SymbolicAccess& access) {
    const Effects effects = effects_of(*access.instruction);
    return effects.is_volatile || effects.convergence != Convergence::None || is_asynchronous(effects.operation);
  };
  const Term places = a.offset + b.offset;
  const auto inputs = inputs_in(context, places);
  if (inputs.empty() || places.depends_on(on::unmodelled | on::memory | on::atomic) || may_be_meant(a) ||
      may_be_meant(b) || has_hidden_order(context, trace, is_in_one_warp))
    return std::nullopt;

  const std::string same_array =
      a.region != b.region ? concat(", where it is the same array as ", describe(function, b.region->object)) : "";
  std::vector<Note> notes = {
      note_at(function, *a.instruction, concat(noun(a.kind), " by ", example.spell_thread(false))),
      note_at(function, *b.instruction, concat(noun(b.kind), " by ", example.spell_thread(true))),
      {{}, example.spell_sizes() + same_array}};
  if (is_atomic(a.kind) && is_atomic(b.kind)) notes.push_back({{}, "the atomics' scope does not cover both threads"});
  return Finding::counterexample(function.contract,
                                 concat("has a race on ", describe(function, a.region->object),
                                        " for some contents of ", join(inputs, " and ", quote)),
                                 std::move(notes),
                                 example.is_ordinary ? advise_on_repeats(context, race, inputs) : example.advice());
}

} // namespace ferrule::proof
