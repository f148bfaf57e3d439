// The ownership checks find which branches could split a block. Here the solver shows that, under the contract, they do
// not: any two threads that get to such a branch together go the same way.
#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "linker/ownership/divergence.hpp"
#include "linker/proof/checks.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

class BarrierChecker {
public:
  BarrierChecker(Problem& problem, const Trace& trace, bool& assumes_no_races)
      : problem_(problem), subject_(problem.subject), trace_(trace),
        other_(problem, trace, OtherThread::Where::SameStep), block_(constant_shape(subject_.contract.block)),
        divergence_(subject_, block_), assumes_no_races_(assumes_no_races) {
    divergence_.is_agreed_branch = [this](const llvm::BasicBlock& block, Meeting scope) {
      return find_split(block, scope).is_false();
    };
  }

  Findings run() {
    for (llvm::Instruction& instruction : llvm::instructions(subject_.ir)) {
      Meeting scope = ownership::effects_of(instruction).meeting;
      const LinkedFunction* callee = callee_starting_at(subject_.program, instruction);
      if (callee != nullptr && callee->contract.collective) {
        const Collective& clause = *callee->contract.collective;
        scope = clause.scope == Collective::Scope::Warp ? Meeting::Warp : Meeting::Block;
        if (!clause.block.empty() && (!block_ || constant_shape(clause.block) != block_))
          findings_.doubt(
              concat("it is not known whether ", quote(callee->contract.name), " gets the block that it needs"),
              instruction);
      }
      if (scope != Meeting::None) check(instruction, scope);
      if (!findings_.empty()) break;
    }
    return std::move(findings_);
  }

private:
  /// What it takes for two threads to part at the block's end. False if they cannot.
  Term find_split(const llvm::BasicBlock& block, Meeting scope) {
    for (const auto& [guard, condition] : trace_.branches.lookup(&block)) {
      const Term together = other_.is_other & guard & other_(guard) &
                            (scope == Meeting::Warp ? other_.in_same_warp : other_.in_same_block);
      const Term split = together & condition & ~other_(condition);
      if (!problem_.rules_out(split)) return split;
      assumes_no_races_ |= (guard & condition).depends_on(on::memory);
    }
    return problem_.terms.truth(false);
  }

  void check(const llvm::Instruction& site, Meeting scope) {
    const Triple& size = problem_.launch.block_size;
    if (scope == Meeting::Some)
      return findings_.doubt("only some threads take part in a barrier or a warp operation", site);
    if (scope == Meeting::Warp && !problem_.rules_out(~is_zero(remainder(size[0] * size[1] * size[2], 32))))
      return findings_.doubt("a warp operation needs whole warps, which the block may not have", site);
    const llvm::Instruction* branch = divergence_.find_divergent_branch(*site.getParent(), scope);
    if (branch == nullptr) return;
    if (scope == Meeting::Block && explain(*branch)) return;
    findings_.doubt(scope == Meeting::Block ? "a barrier may be reached by only some threads of a block"
                                            : "a warp operation may be reached by only some threads of a warp",
                    site);
  }

  bool explain(const llvm::Instruction& branch) {
    Example example(problem_, find_split(*branch.getParent(), Meeting::Block), &other_);
    if (!example.is_ordinary || subject_.contract.grid.empty() || subject_.contract.block.empty()) return false;
    std::array<Substitution, 2> known = {example.known(false), example.known(true)};
    const std::array traces = {replay(problem_, known[0]), replay(problem_, known[1])};
    const auto [ours, theirs] = std::ranges::mismatch(traces[0].barriers, traces[1].barriers);
    const auto is_certain = [](const Trace& trace) {
      return trace.is_complete && llvm::all_of(llvm::make_second_range(trace.barriers), std::mem_fn(&Term::is_true));
    };
    std::vector<Note> notes;
    if (ours != traces[0].barriers.end())
      notes.push_back(subject_.note(*ours->first, "the barrier of " + example.spell_thread(false)));
    if (theirs != traces[1].barriers.end())
      notes.push_back(subject_.note(*theirs->first, "the barrier of " + example.spell_thread(true)));
    if (notes.empty() || !llvm::all_of(traces, is_certain)) return false;
    const bool both_wait = notes.size() == 2;
    notes.insert(notes.end(), {{location_of(branch), "the branch that splits them"}, {{}, example.spell_sizes()}});
    if (both_wait) {
      findings_.push_back(
          {Finding::Kind::Certain, "lets threads of one block wait at different barriers", std::move(notes)});
    } else {
      notes.push_back({{}, "a GPU does not wait for a thread that has left, but CUDA does not promise that"});
      findings_.push_back(
          {Finding::Kind::Possible,
           concat("lets ", example.spell_thread(ours != traces[0].barriers.end()), " return before a barrier"),
           std::move(notes)});
    }
    return true;
  }

  Problem& problem_;
  ownership::Subject& subject_;
  const Trace& trace_;
  OtherThread other_;
  std::optional<Shape> block_;
  ownership::Divergence divergence_;
  bool& assumes_no_races_;
  Findings findings_;
};

} // namespace

Findings check_barriers(Problem& problem, const Trace& trace, bool& assumes_no_races) {
  return BarrierChecker(problem, trace, assumes_no_races).run();
}

} // namespace ferrule::proof
