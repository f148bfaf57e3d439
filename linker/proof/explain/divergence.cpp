#include "frontends/ir/lines.hpp"
#include "linker/proof/executor.hpp"
#include "linker/proof/explain/explain.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::proof {

std::optional<Finding> explain_divergence(ProofContext& context, const llvm::Instruction& branch,
                                          Counterexample& example) {
  const CheckedFunction& function = context.function;
  if (!example.is_ordinary || function.contract.grid.empty() || function.contract.block.empty()) return std::nullopt;
  std::array<Substitution, 2> known = {example.known(false), example.known(true)};
  const std::array traces = {replay(context, known[0]), replay(context, known[1])};
  std::array<std::vector<const llvm::Instruction*>, 2> barriers;
  for (auto&& [trace, passed] : llvm::zip(traces, barriers)) {
    if (!trace.is_complete) return std::nullopt;
    for (const SyncEvent& event : trace.events) {
      if (!event.is(Synchronisation::Kind::Barrier)) continue;
      if (!event.path_condition.is_true() || effects_of(*event.instruction).is_unaligned) return std::nullopt;
      if (event.is_of_block) passed.push_back(event.instruction);
    }
  }
  const auto [ours, theirs] = std::ranges::mismatch(barriers[0], barriers[1]);
  const bool first_waits = ours != barriers[0].end();
  const bool second_waits = theirs != barriers[1].end();
  if (!first_waits && !second_waits) return std::nullopt;

  std::vector<Note> notes;
  if (first_waits) notes.push_back(note_at(function, **ours, "the barrier of " + example.spell_thread(false)));
  if (second_waits) notes.push_back(note_at(function, **theirs, "the barrier of " + example.spell_thread(true)));
  notes.insert(notes.end(), {{location_of(branch), "the branch that splits them"}, {{}, example.spell_sizes()}});
  if (first_waits && second_waits)
    return Finding::counterexample(function.contract, "lets threads of one block wait at different barriers",
                                   std::move(notes), {});
  return Finding::counterexample(function.contract,
                                 concat("lets ", example.spell_thread(first_waits), " return before a barrier"),
                                 std::move(notes),
                                 {"a GPU does not wait for a thread that has left, but CUDA does not promise that: let "
                                  "all threads reach the barrier"});
}

} // namespace ferrule::proof
