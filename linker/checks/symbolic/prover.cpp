// A kernel is first proved for all that its contract admits. If that leaves accesses open, limits on the launch are
// guessed from them, and the kernel is proved again as if its contract had those limits. That may show the need for
// more, since a loop's invariants appear only once its counter cannot overflow. So a wrong guess never makes a wrong
// verdict. For what is open in the end, the guard gets index checks.
//
// Facts about indices in shared memory (contents.hpp) rest on the proofs about that memory, which come after those of
// bounds. If they then fail, all is done again without the facts.
#include "linker/checks/symbolic/prover.hpp"

#include "frontends/ir/analyses.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/references.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/extraction.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/contents.hpp"
#include "linker/proof/executor.hpp"
#include "linker/proof/limits/inference.hpp"
#include "linker/proof/limits/limit_set.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

constexpr int max_limit_rounds = 3;
/// If the budget has run out with more accesses than this left open, it would do so again in another try.
constexpr std::size_t hopeless_count = 1000;
/// Little can be proved without a contract, and a file may have a thousand such kernels.
constexpr std::int64_t work_without_contract = 150'000;

enum class UsesContents : bool { No, Yes };

/// One proof, under one set of limits.
class Attempt {
public:
  /// What holds for the `wider` set of launches is not proved again.
  Attempt(const CheckedFunction& function, const Goals& goals, llvm::ArrayRef<std::string> limits, const Attempt* wider,
          UsesContents uses_contents, std::string* queries)
      : function_(function), goals_(goals), uses_contents_(uses_contents), solver_(queries) {
    if (!function.interface.has_stated_contract) solver_.ration(work_without_contract);
    if (wider != nullptr) inherit(*wider);
    std::vector<Expression> conditions;
    for (const std::string& limit : limits) conditions.push_back(parse_expression(limit, function.interface.completed));
    unless_undecided([&] {
      context_ = std::make_unique<ProofContext>(function_, conditions, solver_);
      check_bounds_and_barriers();
    });
  }

  bool has_fault() const { return is_open(Property::Bounds) && has_finding(Finding::Kind::Certain); }
  bool has_finding(Finding::Kind kind, Property property = Property::Bounds) const {
    const auto outcome = proof_.outcomes.find(property);
    return outcome != proof_.outcomes.end() && outcome->second.worst() != nullptr &&
           outcome->second.worst()->kind == kind;
  }
  bool is_out_of_budget() const { return solver_.is_exhausted(); }
  bool has_solver_failed() const { return solver_.has_failed(); }

  /// How much is left for the kernel to check. An index check counts half.
  std::size_t cost() const {
    if (!bounds_) return std::numeric_limits<std::size_t>::max();
    return 2 * (bounds_->open_accesses.size() + bounds_->open_conditions.size()) - proof_.index_checks.size();
  }

  /// Aliasing and races. What has failed for the `narrower` set of launches is not tried again.
  void check_threads(const Attempt* narrower = nullptr) {
    if (!bounds_ || (has_fault() && !contents_.has_facts)) return;
    if (has_guessed_) solver_.begin(context_->launch.facts);
    if (narrower != nullptr)
      if (const auto races = narrower->proof_.outcomes.find(Property::Races);
          races != narrower->proof_.outcomes.end() && !races->second.holds() && goals_.open.erase(Property::Races) != 0)
        proof_.outcomes.insert(*races);
    unless_undecided([&] {
      if (is_open(Property::Aliasing)) {
        // If this fails too, the static check has the better words for it.
        const Outcome aliasing = Outcome::conclude(function_, Property::Aliasing, check_aliasing(*context_, trace_));
        if (aliasing.holds()) proof_.outcomes.emplace(Property::Aliasing, aliasing);
      }
      check_memory();
    });
  }

  /// For the body past the limits. It is worth the checks only if there are no races `within` them.
  void check_for_overflow(const Attempt& within) {
    if (!bounds_ || has_fault() || !is_open(Property::Races) || !within.bounds_ || !within.holds(Property::Races))
      return;
    context_->start_afresh();
    unless_undecided([&] {
      BoundsResult checked = *bounds_;
      std::vector<OverflowCheck> checks =
          add_overflow_checks(*context_, trace_, checked, accesses_without_wraps(within.bounds_->in_bounds));
      if (checks.empty() || has_no_races_anyway()) return;
      proof_.overflow_checks = std::move(checks);
      bounds_ = std::move(checked);
      context_->start_afresh();
    });
  }

  /// Whether the facts about contents that it has used have turned out to hold.
  bool is_well_founded() const {
    if (!contents_.has_facts) return true;
    const auto is_sound = [&](const Region* region) {
      return (region->visibility != Region::Visibility::Block || race_free_.contains(region)) &&
             !llvm::is_contained(llvm::map_range(bounds_->open_accesses, std::mem_fn(&SymbolicAccess::region)), region);
    };
    return bounds_ && trace_.unmodelled.empty() && holds(Property::Barriers) && holds(Property::Initialisation) &&
           llvm::all_of(contents_.regions, is_sound);
  }

  std::vector<std::string> guess_limits() {
    if (!bounds_ || cost() == 0 || has_fault() || is_hopeless(*bounds_)) return {};
    has_guessed_ = true;
    try {
      return infer_limits(*context_, bounds_->open_accesses, bounds_->open_conditions);
    } catch (const Undecided&) {
      return {};
    }
  }

  std::vector<std::string> simplify(llvm::ArrayRef<std::string> limits) {
    LimitSet set(*context_);
    for (const std::string& limit : limits) set.add(limit);
    return set.simplified();
  }

  void add_index_checks() {
    if (!bounds_ || has_fault() || !function_.interface.has_stated_contract || is_hopeless(*bounds_)) return;
    std::vector<SymbolicAccess> open = bounds_->open_accesses;
    // A guard could not skip them, or must check their sizes too.
    std::erase_if(open, [](const SymbolicAccess& access) {
      return access.is_to_mbarrier || access.is_in_async_proxy ||
             (access.completion == Completion::Copies &&
              access.bytes->range.high > static_cast<Integer>(access.align)) ||
             effects_of(*access.instruction).accesses[access.part].rows;
    });
    if (!open.empty()) proof_.index_checks = find_index_checks(*context_, trace_, open);
  }

  Proof take_proof() {
    if (!holds(Property::Races)) proof_.overflow_checks.clear();
    // The code is held to what the executor took it to mean only if something rests on that.
    if (!trace_.unmodelled.empty() &&
        llvm::none_of(llvm::make_second_range(proof_.outcomes), std::mem_fn(&Outcome::holds)))
      proof_.was_executed = proof_.has_proper_divisors = false;
    return std::move(proof_);
  }

private:
  bool is_open(Property property) const { return goals_.open.contains(property); }

  /// Then an index that wraps may be meant to.
  bool has_no_races_anyway() {
    const Solver::Allowance allowance(solver_, Solver::reduced_budget / 4);
    return are_global_races_ruled_out(*context_, *concurrency_, *bounds_);
  }

  bool is_hopeless(const BoundsResult& bounds) const {
    return is_out_of_budget() && bounds.open_accesses.size() + bounds.open_conditions.size() > hopeless_count;
  }

  bool holds(Property property) const {
    const auto outcome = proof_.outcomes.find(property);
    return outcome != proof_.outcomes.end() ? outcome->second.holds() : !is_open(property);
  }

  void inherit(const Attempt& wider) {
    proof_.assumes_whole_warps = wider.proof_.assumes_whole_warps;
    proof_.assumes_no_races = wider.proof_.assumes_no_races;
    proof_.assumes_initialisation = wider.proof_.assumes_initialisation;
    for (const auto& [property, outcome] : wider.proof_.outcomes) {
      if (property == Property::Bounds) known_ = outcome.discharged_in(function_, property);
      if (property == Property::Barriers && outcome.holds() && goals_.open.erase(property) != 0)
        proof_.outcomes.emplace(property, outcome);
    }
  }

  void conclude(Property property, const Findings& findings) {
    if (is_open(property) || (property == Property::Bounds && goals_.is_guarding))
      proof_.outcomes.try_emplace(property, Outcome::conclude(function_, property, findings));
  }

  void unless_undecided(llvm::function_ref<void()> step) {
    try {
      step();
    } catch (const Undecided& undecided) {
      Findings findings;
      findings.add(Finding::undecided(undecided.reason, undecided.location));
      // What was concluded before then still stands.
      for (const Property property : {Property::Bounds, Property::Races, Property::Initialisation})
        conclude(property, findings);
    }
  }

  void check_memory() {
    // Indices that may wrap are seldom shown to be apart.
    const auto wraps = [](const SymbolicAccess& access) {
      return writes(access.kind) && has_node(access.offset, Node::Kind::Wrap);
    };
    const bool has_shared = llvm::any_of(trace_.accesses, [](const SymbolicAccess& access) {
      return access.region != nullptr && access.region->visibility == Region::Visibility::Block;
    });
    proof_.orders_stores = has_shared;
    if (llvm::any_of(bounds_->open_accesses, wraps) && llvm::any_of(bounds_->in_bounds.accesses, wraps))
      solver_.reduce_budget();
    else if (holds(Property::Barriers) && bounds_->findings.all().empty() && !solver_.has_failed())
      solver_.refill();
    if (is_open(Property::Races) ||
        (has_shared && function_.interface.is_kernel && (is_open(Property::Initialisation) || contents_.has_facts))) {
      RaceResult races =
          check_races(*context_, *concurrency_, *bounds_, is_open(Property::Races) ? Memories::All : Memories::Shared);
      conclude(Property::Races, races.findings);
      race_free_ = std::move(races.race_free);
    }
    if (!is_open(Property::Initialisation) || has_finding(Finding::Kind::Certain, Property::Races)) return;
    const Solver::Allowance allowance(solver_, 2 * Solver::reduced_budget);
    conclude(Property::Initialisation, check_initialisation(*context_, *concurrency_, bounds_->in_bounds, race_free_));
  }

  /// A second run keeps counts for the channels that the first has found.
  void run_executor() {
    concurrency_.reset();
    trace_ = execute(*context_, {{}, std::move(trace_.channels)});
    if (trace_.channels.empty())
      if (std::vector<Channel> channels = find_channels(*context_, trace_); !channels.empty())
        trace_ = execute(*context_, {{}, std::move(channels)});
    concurrency_ = std::make_unique<Concurrency>(HappensBefore(*context_, trace_), FaultSearch(*context_, trace_));
    proof_.assumes_whole_warps |= trace_.assumes_whole_warps;
    proof_.assumes_initialisation |= llvm::any_of(trace_.accesses, std::mem_fn(&SymbolicAccess::is_to_mbarrier));
  }

  BoundsResult prove_bounds() {
    if (uses_contents_ == UsesContents::Yes && trace_.unmodelled.empty() && holds(Property::Barriers))
      contents_ = infer_contents(*context_, concurrency_->order);
    if (!contents_.has_facts) return check_bounds(*context_, trace_, goals_.is_guarding, known_);
    BoundsResult bounds = check_bounds(*context_, contents_.trace, goals_.is_guarding, known_);
    if (bounds.open_accesses.empty() || bounds.findings.has(Finding::Kind::Certain) || contents_.is_narrow.is_true())
      return bounds;
    // Where an index can have only one value, a fault does not depend on the data.
    Trace narrow = contents_.trace;
    for (SymbolicAccess& access : narrow.accesses) access.path_condition &= contents_.is_narrow;
    const Solver::Allowance allowance(solver_, Solver::reduced_budget);
    const BoundsResult there = check_bounds(*context_, narrow, /*is_guarding=*/false, {});
    for (const Finding& finding : there.findings.all())
      if (finding.kind == Finding::Kind::Certain) bounds.findings.add(finding);
    return bounds;
  }

  void check_bounds_and_barriers() {
    run_executor();
    proof_.was_executed = true;
    proof_.has_proper_divisors = trace_.has_proper_divisors;
    if (is_open(Property::Barriers))
      conclude(Property::Barriers, check_barriers(*context_, *concurrency_, proof_.assumes_no_races));

    // The proof of races needs the accesses in the form that this leaves them in, even if bounds are not open.
    if (goals_.are_bounds_excused && !goals_.is_guarding) solver_.reduce_budget();
    // Each access that is left open costs time in every launch.
    if (goals_.is_guarding && solver_.work_left() < Solver::reduced_budget && !solver_.has_failed())
      solver_.begin(context_->launch.facts);
    BoundsResult bounds = prove_bounds();
    while (goals_.is_guarding && !bounds.findings.has(Finding::Kind::Certain) &&
           find_skippable_loads(*context_, trace_, bounds.findings)) {
      if (!is_hopeless(bounds)) solver_.begin(context_->launch.facts);
      run_executor();
      bounds = prove_bounds();
    }
    for (const llvm::Instruction& instruction : llvm::instructions(function_.ir))
      if (is_fault_report(instruction))
        bounds.findings.add(Finding::guarded("an index is checked as the kernel runs", location_of(instruction)));
    conclude(Property::Bounds, bounds.findings);
    bounds_ = std::move(bounds);
  }

  const CheckedFunction& function_;
  Goals goals_;
  UsesContents uses_contents_;
  Solver solver_;
  std::unique_ptr<ProofContext> context_;
  Trace trace_;
  std::unique_ptr<Concurrency> concurrency_;
  Contents contents_;
  Regions race_free_;
  Findings known_;
  std::optional<BoundsResult> bounds_;
  Proof proof_;
  /// That has used the solver, with another budget.
  bool has_guessed_ = false;
};

/// Without guards, limits serve only as advice on a fault that has been found.
bool wants_limits(const CheckedFunction& function, const Goals& goals, const Attempt& attempt) {
  return function.interface.is_kernel && function.interface.has_stated_contract && !goals.are_bounds_excused &&
         (goals.is_guarding || attempt.has_finding(Finding::Kind::Possible));
}

/// With no other variable there, a block's dynamic shared memory starts on a boundary of 1,024 bytes. Triton declares
/// less, and its swizzles count on that.
void align_lone_dynamic_shared(llvm::Function& kernel) {
  auto shared = llvm::make_filter_range(kernel.getParent()->globals(),
                                        [](const llvm::GlobalVariable& each) { return is_in_shared_memory(&each); });
  if (llvm::all_of(shared, [](const llvm::GlobalVariable& each) { return is_dynamic_shared(each); }))
    for (llvm::GlobalVariable& variable : shared)
      variable.setAlignment(std::max(variable.getAlign().valueOrOne(), llvm::Align(1024)));
}

/// Nothing if it has used facts about contents that it could not establish.
std::optional<ProofResult> prove(const CheckedFunction& function, const Goals& goals, UsesContents uses_contents,
                                 std::string* queries) {
  ProofResult result;
  Attempt always(function, goals, {}, nullptr, uses_contents, queries);
  if (!goals.is_guarding) always.check_threads();

  std::unique_ptr<Attempt> limited;
  std::vector<std::string> more = wants_limits(function, goals, always) ? always.guess_limits() : decltype(more)();
  Goals limited_goals = goals;
  limited_goals.is_guarding = true;
  if (!goals.is_guarding)
    std::erase_if(limited_goals.open,
                  [&](Property property) { return !always.has_finding(Finding::Kind::Possible, property); });
  for (int round = 1; !more.empty(); ++round) {
    llvm::append_range(result.limits, more);
    if (round > 1) result.limits = always.simplify(result.limits);
    limited = std::make_unique<Attempt>(function, limited_goals, result.limits, &always, uses_contents, queries);
    more = round < max_limit_rounds && !limited->is_out_of_budget() ? limited->guess_limits() : decltype(more)();
    result.is_repeatable &= !limited->has_solver_failed();
  }
  if (limited) limited->check_threads();
  if (limited && !limited->is_well_founded()) return std::nullopt;
  if (limited && goals.is_guarding) limited->add_index_checks();
  const bool keeps_limits = limited && (limited->cost() < always.cost() || limited->has_fault() || !goals.is_guarding);
  if (keeps_limits && goals.is_guarding) always.check_for_overflow(*limited);
  if (goals.is_guarding) always.check_threads(limited.get());
  if (!always.is_well_founded()) return std::nullopt;
  if (keeps_limits) {
    result.within_limits = limited->take_proof();
  } else {
    result.limits.clear();
    if (goals.is_guarding) always.add_index_checks();
  }
  result.is_repeatable &= !always.has_solver_failed() && !(limited && limited->has_solver_failed());
  result.always = always.take_proof();
  return result;
}

} // namespace

ProofResult prove(const ProofTask& task, std::string* queries) {
  const ExtractedFunction code(task.bitcode);
  if (task.interfaces.find(task.symbol)->is_kernel) align_lone_dynamic_shared(code.function());
  llvm::PassBuilder builder;
  Analyses analyses(builder);
  const CheckedFunction function(task.interfaces, *task.interfaces.find(task.symbol), code.function(),
                                 CheckedFunction::Form::Inlined, analyses.functions);
  if (function.interface.is_kernel && function.interface.has_stated_contract && !task.goals.has_trust)
    if (std::optional<ProofResult> result = prove(function, task.goals, UsesContents::Yes, queries))
      return std::move(*result);
  return prove(function, task.goals, UsesContents::No, queries).value_or(ProofResult());
}

} // namespace ferrule::proof
