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
  BarrierCheck(ProofContext& context, Concurrency& concurrency, bool& assumes_no_races)
      : context_(context), function_(context.function), concurrency_(concurrency), trace_(concurrency.order.trace()),
        other_(context, trace_, OtherThread::Where::SameStep), block_(constant_shape(function_.contract.block)),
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
      const bool is_modelled =
          is_asynchronous(effects.operation) ? !trace_.unmodelled.contains(&site) : !effects.unmodelled;
      if (!is_modelled && (!effects.unmodelled || function_.is_affected(Property::Barriers, site, *effects.unmodelled)))
        continue;
      const Convergence scope = callee != nullptr ? check_block_of(*callee, site) : scope_of(site, effects);
      if ((scope == Convergence::None && uses_mbarrier(effects)) ||
          (scope != Convergence::None && converges(site, scope)))
        findings_.discharge(obligation);
      if (!findings_.all().empty()) break;
    }
    for (const WarpOperation& operation : trace_.warp_operations)
      if (findings_.all().empty() && !has_uniform_operands(operation))
        findings_.doubt("the lanes of a warp may give different addresses or strides for one matrix",
                        *operation.instruction);
    if (llvm::any_of(trace_.events, std::mem_fn(&SyncEvent::is_on_channel))) check_channels();
    return std::move(findings_);
  }

private:
  void check_channels() {
    std::optional<Finding> doubt =
        findings_.all().empty() ? check_pipelines(context_, concurrency_.order) : findings_.all().front();
    if (!doubt) return;
    findings_.add(std::move(*doubt));
    if (auto fault = concurrency_.faults.search(Property::Barriers)) findings_.add(std::move(*fault));
  }

  /// A barrier that is a channel counts warps, wherever they come from.
  Convergence scope_of(const llvm::Instruction& site, const Effects& effects) const {
    const auto is_channel = [&](const SyncEvent& event) { return event.instruction == &site && !event.is_of_block; };
    const bool counts_warps = effects.operation == Operation::Barrier &&
                              (effects.convergence == Convergence::Partial || llvm::any_of(trace_.events, is_channel));
    return counts_warps ? Convergence::Warp : effects.convergence;
  }

  Term are_together(Term path_condition, Convergence scope) {
    Term together = other_.is_other & path_condition & other_(path_condition);
    if (scope == Convergence::Block) return together;
    const Term group = quotient(context_.launch.thread_rank(), scope == Convergence::Warp ? warp_size : warpgroup_size);
    return together & equal(group, other_(group));
  }

  bool has_uniform_operands(const WarpOperation& operation) {
    return llvm::all_of(operation.uniform, [&](Term operand) {
      assumes_no_races_ |= operand.depends_on(on::memory);
      return context_.rules_out(are_together(operation.point.path_condition, Convergence::Warp) &
                                ~equal(operand, other_(operand)));
    });
  }

  /// Whether the masks of these threads name just those of them that have the same mask.
  bool are_named_by(Term mask, const llvm::BitVector& threads) {
    const ThreadTables::Table* masks = context_.tables.of(mask);
    return masks != nullptr && llvm::all_of(threads.set_bits(), [&](unsigned thread) {
             const Integer own = (*masks)[thread];
             for (const unsigned other :
                  llvm::seq(thread / warp_size * warp_size, (thread / warp_size + 1) * warp_size))
               if ((own >> other % warp_size & 1) != 0 &&
                   (other >= threads.size() || !threads[other] || (*masks)[other] != own))
                 return false;
             return (own >> thread % warp_size & 1) != 0;
           });
  }

  /// Whether no branch parts the threads that must get there together. One that splits only other warps, as where one
  /// lane is the producer, does no harm.
  bool keeps_its_threads(const llvm::Instruction& site, Convergence scope) {
    llvm::BitVector threads(context_.tables.threads());
    Term mask;
    for (const WarpOperation& operation : trace_.warp_operations) {
      if (operation.instruction != &site) continue;
      if (mask && operation.mask != mask) return false;
      mask = operation.mask;
      threads |= context_.tables.possibly(operation.point.path_condition);
    }
    for (const SyncEvent& event : trace_.events)
      if (event.instruction == &site) threads |= context_.tables.possibly(event.path_condition);
    if (!trace_.reached.contains(&site)) return true;
    if (threads.none() || (scope == Convergence::Partial && (!mask || !are_named_by(mask, threads)))) return false;

    if (!mask) threads = widened(threads, scope == Convergence::Warp ? warp_size : warpgroup_size);
    const Term is_member = is_among(threads, context_.launch.thread_rank());
    const Term are_partners =
        is_member & other_(is_member) & (mask ? equal(mask, other_(mask)) : context_.terms.truth(true));
    const auto [divergence, is_new] =
        among_partners_.try_emplace(are_partners.node(), function_, block_,
                                    [this](const llvm::Value* parameter) { return is_unwritten(parameter); });
    if (is_new)
      divergence->second.is_uniform_branch = [this, are_partners](const llvm::BasicBlock& block, Convergence among) {
        return find_split(block, among, are_partners).is_false();
      };
    return divergence->second.find_divergent_branch(*site.getParent(), mask ? Convergence::Warp : scope) == nullptr;
  }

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
  Term find_split(const llvm::BasicBlock& block, Convergence scope, Term among = {}) {
    for (const auto& [path_condition, condition] : trace_.branches.lookup(&block)) {
      const Term together = are_together(path_condition, scope) & (among ? among : context_.terms.truth(true));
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
    if (scope == Convergence::Partial && keeps_its_threads(site, scope)) return true;
    if (scope == Convergence::Partial)
      findings_.doubt("it is not known whether just the lanes of its mask get to a warp operation", site);
    else if (scope == Convergence::Warp && !has_whole(warp_size))
      findings_.doubt("a warp operation needs whole warps, which the block may not have", site);
    else if (scope == Convergence::Warpgroup && !has_whole(warpgroup_size))
      findings_.doubt("a warpgroup operation needs whole warpgroups, which the block may not have", site);
    else if (const llvm::Instruction* branch = divergence_.find_divergent_branch(*site.getParent(), scope);
             branch != nullptr && (scope == Convergence::Block || !keeps_its_threads(site, scope)))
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
  Concurrency& concurrency_;
  const Trace& trace_;
  OtherThread other_;
  std::optional<Shape> block_;
  Divergence divergence_;
  std::map<const Node*, Divergence> among_partners_;
  bool& assumes_no_races_;
  Findings findings_;
};

} // namespace

Findings check_barriers(ProofContext& context, Concurrency& concurrency, bool& assumes_no_races) {
  return BarrierCheck(context, concurrency, assumes_no_races).run();
}

} // namespace ferrule::proof
