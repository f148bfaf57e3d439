#include "linker/proof/executor.hpp"
#include "linker/proof/explain/assumptions.hpp"
#include "linker/proof/explain/explain.hpp"
#include "linker/proof/influence.hpp"
#include "linker/report/wording.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

/// Whether two values that a replay has stored differ, for all but a few inputs.
bool surely_differ(ProofContext& context, const Lanes& ours, const Lanes& theirs) {
  const auto inputs = [&](const Lanes& words) {
    std::set<unsigned> atoms;
    for_each_node(words, on::input, [&](Term node) {
      if (context.launch.loaded_from(node) != nullptr) atoms.insert(node->id);
    });
    return atoms;
  };
  const auto is_plain = [](Term word) { return (word->sources & ~on::input) == 0; };
  if (ours.size() != theirs.size() || !llvm::all_of(llvm::concat<const Term>(ours, theirs), is_plain)) return false;
  return inputs(ours) != inputs(theirs) || llvm::any_of(llvm::zip(ours, theirs), [](const auto& pair) {
           const auto& [one, two] = pair;
           return (one - two).constant().value_or(0) % 256 != 0 ||
                  (one.constant() && two.constant() && (*one.constant() < 0) == (*two.constant() < 0) && one != two);
         });
}

/// Whether threads may be ordered in some way that a replay does not show.
bool has_hidden_order(const ProofContext& context, const Trace& trace, bool is_in_one_warp) {
  for (llvm::Instruction& instruction : llvm::instructions(context.function.ir)) {
    const Effects effects = effects_of(instruction);
    const Convergence scope = effects.convergence;
    if (effects.unmodelled && (effects.unmodelled->may_synchronise() || scope == Convergence::Warpgroup)) return true;
    if (scope == Convergence::Partial || (scope == Convergence::Warp && is_in_one_warp)) return true;
  }
  for (const auto& [block, branches] : trace.branches)
    if (llvm::any_of(branches, [](const Branch& branch) { return branch.condition.depends_on(on::atomic); }))
      return true;
  return false;
}

bool is_surely_used(const Trace& trace, const SymbolicAccess& load) {
  Influence influence(load.value);
  return llvm::any_of(trace.uses, [&](const ValueUse& use) {
    return use.is_effect && use.path_condition.is_true() && influence.on(use.value).is_true();
  });
}

/// The byte at which a replay of both threads shows the race.
std::optional<Integer> confirm(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b,
                               Counterexample& example) {
  std::array<Substitution, 2> known = {example.known(false), example.known(true)};
  const std::array traces = {replay(context, known[0]), replay(context, known[1])};
  const Launch& launch = context.launch;
  const bool in_one_block = llvm::all_of(launch.block, [&](Term index) { return known[0](index) == known[1](index); });
  const bool in_one_warp = in_one_block && known[0](launch.warp()) == known[1](launch.warp());
  const auto certain = [&](std::size_t side, const SymbolicAccess& wanted) {
    std::vector<const SymbolicAccess*> found;
    for (const SymbolicAccess& access : traces[side].accesses)
      if (access.instruction == wanted.instruction && access.part == wanted.part && access.region == wanted.region &&
          access.path_condition.is_true() && access.offset.constant() && access.bytes.constant() && found.size() < 2000)
        found.push_back(&access);
    return found;
  };
  const auto is_settled = [](const SymbolicAccess& access) {
    return llvm::all_of(access.interval.of_warp, [](Term word) { return word.constant().has_value(); });
  };
  const std::vector<const SymbolicAccess*> seconds = certain(1, b);
  for (const SymbolicAccess* first : certain(0, a)) {
    for (const SymbolicAccess* second : seconds) {
      const Integer start = std::max(*first->offset.constant(), *second->offset.constant());
      if (start >= *(first->offset + first->bytes).constant() || start >= *(second->offset + second->bytes).constant())
        continue;
      if (in_one_block &&
          (!is_settled(*first) || !is_settled(*second) || first->interval.of_block != second->interval.of_block ||
           (in_one_warp && first->interval.of_warp != second->interval.of_warp)))
        continue;
      if (a.kind == AccessKind::Store && b.kind == AccessKind::Store
              ? first->offset == second->offset && first->bytes == second->bytes &&
                    surely_differ(context, first->value, second->value)
              : (a.kind != AccessKind::Load || is_surely_used(traces[0], *first)) &&
                    (b.kind != AccessKind::Load || is_surely_used(traces[1], *second)))
        return start;
    }
  }
  return std::nullopt;
}

} // namespace

std::optional<Finding> explain_race(ProofContext& context, const Trace& trace, const SymbolicAccess& a,
                                    const SymbolicAccess& b, Term race, Counterexample& example, bool is_in_one_warp) {
  const CheckedFunction& function = context.function;
  const auto report = [&](const std::string& fault, Advice advice) {
    const std::string same_array =
        a.region != b.region ? concat(", where it is the same array as ", describe(function, b.region->object)) : "";
    std::vector<Note> notes = {
        note_at(function, *a.instruction, concat(noun(a.kind), " by ", example.spell_thread(false))),
        note_at(function, *b.instruction, concat(noun(b.kind), " by ", example.spell_thread(true))),
        {{}, example.spell_sizes() + same_array}};
    if (is_atomic(a.kind) && is_atomic(b.kind)) notes.push_back({{}, "the atomics' scope does not cover both threads"});
    return Finding::counterexample(function.contract, fault, std::move(notes), std::move(advice));
  };
  const auto may_be_meant = [](const SymbolicAccess& access) {
    const Effects effects = effects_of(*access.instruction);
    return effects.is_volatile || effects.convergence != Convergence::None;
  };
  if (has_hidden_order(context, trace, is_in_one_warp) || may_be_meant(a) || may_be_meant(b)) return std::nullopt;

  const Term places = a.offset + b.offset;
  if (const auto offset = confirm(context, a, b, example)) {
    const std::string fault = "has a race on " + spell_element(context, *a.region, *offset);
    if (function.contract.grid.empty() || function.contract.block.empty()) return report(fault, {launch_advice});
    if (places.depends_on(on::free_value) || !a.region->is_stated)
      return report(fault, {concat("a 'requires' clause should bound ", free_values_in(places)), true});
    return report(fault, example.is_ordinary ? Advice() : example.advice());
  }
  const auto inputs = inputs_in(context, places);
  if (inputs.empty() || places.depends_on(on::unmodelled | on::memory | on::atomic)) return std::nullopt;
  return report(concat("has a race on ", describe(function, a.region->object), " for some contents of ",
                       join(inputs, " and ", quote)),
                example.is_ordinary ? advise_on_repeats(context, race, inputs) : example.advice());
}

} // namespace ferrule::proof
