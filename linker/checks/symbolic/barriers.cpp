// Barriers. The uniformity analysis finds which branches could split a block or a warp. Here the solver shows that,
// under the contract, they do not: any two threads that get to such a branch together go the same way.
#include "abi/support/text.hpp"
#include "linker/analysis/divergence.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/explain/explain.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

class BarrierCheck {
public:
  BarrierCheck(ProofContext& context, const Trace& trace, bool& assumes_no_races)
      : context_(context), function_(context.function), trace_(trace),
        other_(context, trace, OtherThread::Where::SameStep), block_(constant_shape(function_.contract.block)),
        divergence_(function_, block_, [this](const llvm::Value* parameter) { return is_unwritten(parameter); }),
        assumes_no_races_(assumes_no_races) {
    divergence_.is_uniform_branch = [this](const llvm::BasicBlock& block, Convergence scope) {
      return find_split(block, scope).is_false();
    };
  }

  Findings run() {
    for (const Obligation& obligation : obligations_of(function_, Property::Barriers)) {
      const llvm::Instruction& site = *obligation.instruction;
      const Interface* callee = callee_starting_at(function_.interfaces, site);
      const Effects effects = function_.effects(site);
      if (effects.unmodelled && function_.is_affected(Property::Barriers, site, *effects.unmodelled)) continue;
      const Convergence scope = callee != nullptr ? check_block_of(*callee, site) : effects.convergence;
      if (scope != Convergence::None && converges(site, scope)) findings_.discharge(obligation);
      if (!findings_.all().empty()) break;
    }
    return std::move(findings_);
  }

private:
  /// Of any other array, the solver is asked, and then relies on there being no race.
  bool is_unwritten(const llvm::Value* parameter) const {
    const auto slot = function_.slot_of(parameter);
    return !slot || context_.launch.contract.parameters[*slot].access() == Access::Read;
  }

  /// Returns who must call it together.
  Convergence check_block_of(const Interface& callee, const llvm::Instruction& marker) {
    const Collective& clause = *callee.contract.collective;
    if (!clause.block.empty() && (!block_ || constant_shape(clause.block) != block_))
      findings_.doubt(concat("it is not known whether ", quote(callee.contract.name), " gets the block that it needs"),
                      marker);
    return clause.scope == Collective::Scope::Warp ? Convergence::Warp : Convergence::Block;
  }

  /// What it takes for two threads to part at the block's end. False if they cannot.
  Term find_split(const llvm::BasicBlock& block, Convergence scope) {
    for (const auto& [path_condition, condition] : trace_.branches.lookup(&block)) {
      const Term together = other_.is_other & path_condition & other_(path_condition) &
                            (scope == Convergence::Warp ? other_.in_same_warp : other_.in_same_block);
      const Term split = together & condition & ~other_(condition);
      if (!context_.rules_out(split)) return split;
      assumes_no_races_ |= (path_condition & condition).depends_on(on::memory);
    }
    return context_.terms.truth(false);
  }

  /// If not, it says why.
  bool converges(const llvm::Instruction& site, Convergence scope) {
    const Triple& size = context_.launch.block_size;
    const auto has_whole = [&](unsigned group) {
      return context_.rules_out(~is_zero(remainder(size[0] * size[1] * size[2], group)));
    };
    if (scope == Convergence::Partial)
      findings_.doubt("only some threads take part in a barrier or a warp operation", site);
    else if (scope == Convergence::Warp && !has_whole(warp_size))
      findings_.doubt("a warp operation needs whole warps, which the block may not have", site);
    else if (scope == Convergence::Warpgroup && !has_whole(warpgroup_size))
      findings_.doubt("a warpgroup operation needs whole warpgroups, which the block may not have", site);
    else if (const llvm::Instruction* branch = divergence_.find_divergent_branch(*site.getParent(), scope))
      report_divergence(site, *branch, scope);
    else
      return true;
    return false;
  }

  void report_divergence(const llvm::Instruction& site, const llvm::Instruction& branch, Convergence scope) {
    if (scope == Convergence::Warpgroup)
      return findings_.doubt("a warpgroup operation may be reached by only some threads of a warpgroup", site);
    if (scope == Convergence::Warp)
      return findings_.doubt("a warp operation may be reached by only some threads of a warp", site);
    Counterexample example(context_, find_split(*branch.getParent(), Convergence::Block), &other_);
    if (auto finding = explain_divergence(context_, branch, example))
      findings_.add(std::move(*finding));
    else
      findings_.doubt("a barrier may be reached by only some threads of a block", site);
  }

  ProofContext& context_;
  const CheckedFunction& function_;
  const Trace& trace_;
  OtherThread other_;
  std::optional<Shape> block_;
  Divergence divergence_;
  bool& assumes_no_races_;
  Findings findings_;
};

} // namespace

Findings check_barriers(ProofContext& context, const Trace& trace, bool& assumes_no_races) {
  return BarrierCheck(context, trace, assumes_no_races).run();
}

} // namespace ferrule::proof
