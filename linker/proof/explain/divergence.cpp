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
  const auto [ours, theirs] = std::ranges::mismatch(traces[0].barriers, traces[1].barriers);
  const auto is_certain = [](const Trace& trace) {
    return trace.is_complete && llvm::all_of(llvm::make_second_range(trace.barriers), std::mem_fn(&Term::is_true));
  };
  const bool first_waits = ours != traces[0].barriers.end();
  const bool second_waits = theirs != traces[1].barriers.end();
  if ((!first_waits && !second_waits) || !llvm::all_of(traces, is_certain)) return std::nullopt;

  std::vector<Note> notes;
  if (first_waits) notes.push_back(note_at(function, *ours->first, "the barrier of " + example.spell_thread(false)));
  if (second_waits) notes.push_back(note_at(function, *theirs->first, "the barrier of " + example.spell_thread(true)));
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
