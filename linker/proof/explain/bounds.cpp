#include "linker/proof/executor.hpp"
#include "linker/proof/explain/assumptions.hpp"
#include "linker/proof/explain/explain.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::proof {
namespace {

/// Why a fault that the replay shows is not certain, and what would settle it. Empty if it is certain.
Advice advice_for(ProofContext& context, const VerificationCondition& seen, Term fails, Counterexample& example) {
  const Contract& contract = context.function.contract;
  if (contract.grid.empty() || contract.block.empty()) return {launch_advice};
  if (fails.depends_on(on::free_value))
    return {concat("a 'requires' clause should bound ", free_values_in(fails)), true};
  if (!example.is_ordinary) return example.advice();
  return seen.path_condition.is_true() ? Advice()
                                       : advise_on_indices(context, fails, inputs_in(context, seen.path_condition));
}

} // namespace

std::optional<Finding> explain_bounds(ProofContext& context, const VerificationCondition& condition,
                                      Counterexample& example) {
  const CheckedFunction& function = context.function;
  const llvm::Instruction& instruction = *condition.instruction;
  const auto has_open_extent = [&](const Region& region) {
    return !region.is_stated && region.slot &&
           condition.promise.location == function.contract.parameters[*region.slot].location;
  };
  if (!function.interface.is_kernel || llvm::any_of(context.launch.regions(), has_open_extent)) return std::nullopt;
  const auto report = [&](const std::string& fault, const Note& promise, Advice advice) {
    std::vector<Note> notes = {
        note_at(function, instruction,
                concat(is_marker(instruction) ? "the call" : "the access", " by ", example.spell_thread()))};
    if (!promise.text.empty()) notes.push_back(promise);
    notes.push_back({{}, example.spell_sizes()});
    return Finding::counterexample(function.contract, fault, std::move(notes), std::move(advice));
  };

  const auto spell_data = [&](Term term) {
    const std::vector<std::string> inputs = inputs_in(context, term);
    return inputs.empty() ? "" : ", for some contents of " + join(inputs, " and ", quote);
  };

  const Term fails = condition.path_condition & ~condition.holds;
  Substitution known = example.known();
  const Trace again = replay(context, known);
  BoundsConditions conditions(context, again, example.known());
  for (const VerificationCondition& seen : conditions.at(instruction))
    if (seen.can_be_certain && seen.holds.is_false() && !seen.path_condition.is_false() &&
        (seen.path_condition->sources & ~on::input) == 0)
      return report(seen.describe() + spell_data(seen.path_condition), seen.promise,
                    advice_for(context, seen, fails, example));

  const Term operand = condition.operand;
  if (const auto inputs = inputs_in(context, operand);
      !inputs.empty() && !operand.depends_on(on::unmodelled | on::memory | on::atomic))
    return report("may go out of bounds" + spell_data(operand), condition.promise,
                  example.is_ordinary ? advise_on_indices(context, fails, inputs_in(context, fails))
                                      : example.advice());

  // A loop that takes millions of iterations to overflow cannot be replayed.
  const Term fits = without_wraps(operand).second;
  if (!operand.depends_on(on::iteration) || operand.depends_on(on::unmodelled) || fits.is_true() ||
      !context.rules_out(fails & fits))
    return std::nullopt;
  return Finding::counterexample(function.contract, "may overflow an index in a loop",
                                 {note_at(function, instruction, "the access"), condition.promise},
                                 {large_advice, true});
}

} // namespace ferrule::proof
