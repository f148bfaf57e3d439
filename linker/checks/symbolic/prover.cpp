// A kernel is first proved for all that its contract admits. If that leaves accesses open, limits on the launch are
// guessed from them, and the kernel is proved again as if its contract had those limits. That may show the need for
// more, since a loop's invariants appear only once its counter cannot overflow. So a wrong guess never makes a wrong
// verdict. For what is open in the end, the guard gets index checks.
#include "linker/checks/symbolic/prover.hpp"

#include "frontends/ir/analyses.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/extraction.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/executor.hpp"
#include "linker/proof/limits/inference.hpp"
#include "linker/proof/limits/limit_set.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

constexpr int max_limit_rounds = 3;
/// Little can be proved without a contract, and a file may have a thousand such kernels.
constexpr std::int64_t work_without_contract = 150'000;

/// One proof, under one set of limits.
class Attempt {
public:
  /// What holds for the `wider` set of launches is not proved again.
  Attempt(const CheckedFunction& function, const Goals& goals, llvm::ArrayRef<std::string> limits, const Attempt* wider,
          std::string* queries)
      : function_(function), goals_(goals), solver_(queries) {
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
  bool has_solver_failed() const { return solver_.has_failed(); }

  /// How much is left for the kernel to check. An index check counts half.
  std::size_t cost() const {
    if (!bounds_) return std::numeric_limits<std::size_t>::max();
    return 2 * (bounds_->open_accesses.size() + bounds_->open_conditions.size()) - proof_.index_checks.size();
  }

  /// Aliasing and races. What has failed for the `narrower` set of launches is not tried again.
  void check_threads(const Attempt* narrower = nullptr) {
    if (!bounds_ || has_fault()) return;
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
      // Indices that may wrap are seldom shown to be apart.
      const auto wraps = [](const SymbolicAccess& access) {
        return writes(access.kind) && has_node(access.offset, Node::Kind::Wrap);
      };
      if (llvm::any_of(bounds_->open_accesses, wraps)) solver_.reduce_budget();
      if (is_open(Property::Races)) conclude(Property::Races, check_races(*context_, *bounds_));
    });
  }

  std::vector<std::string> guess_limits() {
    if (!bounds_ || cost() == 0 || has_fault()) return {};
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
    if (bounds_ && !bounds_->open_accesses.empty() && !has_fault() && function_.interface.has_stated_contract)
      proof_.index_checks = find_index_checks(*context_, trace_, bounds_->open_accesses);
  }

  Proof take_proof() {
    // The code is held to what the executor took it to mean only if something rests on that.
    if (trace_.has_unmodelled && llvm::none_of(llvm::make_second_range(proof_.outcomes), std::mem_fn(&Outcome::holds)))
      proof_.was_executed = proof_.has_proper_divisors = false;
    return std::move(proof_);
  }

private:
  bool is_open(Property property) const { return goals_.open.contains(property); }

  void inherit(const Attempt& wider) {
    proof_.assumes_whole_warps = wider.proof_.assumes_whole_warps;
    proof_.assumes_no_races = wider.proof_.assumes_no_races;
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
      for (const Property property : {Property::Bounds, Property::Races}) conclude(property, findings);
    }
  }

  void check_bounds_and_barriers() {
    trace_ = execute(*context_);
    proof_.was_executed = true;
    proof_.has_proper_divisors = trace_.has_proper_divisors;
    proof_.assumes_whole_warps |= trace_.assumes_whole_warps;
    if (is_open(Property::Barriers))
      conclude(Property::Barriers, check_barriers(*context_, trace_, proof_.assumes_no_races));

    // The proof of races needs the accesses in the form that this leaves them in, even if bounds are not open.
    if (goals_.are_bounds_excused && !goals_.is_guarding) solver_.reduce_budget();
    // Each access that is left open costs time in every launch.
    if (goals_.is_guarding && solver_.work_left() < Solver::reduced_budget && !solver_.has_failed())
      solver_.begin(context_->launch.facts);
    BoundsResult bounds = check_bounds(*context_, trace_, goals_.is_guarding, known_);
    while (goals_.is_guarding && !bounds.findings.has(Finding::Kind::Certain) &&
           find_skippable_loads(*context_, trace_, bounds.findings)) {
      solver_.begin(context_->launch.facts);
      trace_ = execute(*context_);
      proof_.assumes_whole_warps |= trace_.assumes_whole_warps;
      bounds = check_bounds(*context_, trace_, /*is_guarding=*/true, known_);
    }
    for (const llvm::Instruction& instruction : llvm::instructions(function_.ir))
      if (is_fault_report(instruction))
        bounds.findings.add(Finding::guarded("an index is checked as the kernel runs", location_of(instruction)));
    conclude(Property::Bounds, bounds.findings);
    bounds_ = std::move(bounds);
  }

  const CheckedFunction& function_;
  Goals goals_;
  Solver solver_;
  std::unique_ptr<ProofContext> context_;
  Trace trace_;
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

ProofResult prove(const CheckedFunction& function, const Goals& goals, std::string* queries) {
  ProofResult result;
  Attempt always(function, goals, {}, nullptr, queries);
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
    limited = std::make_unique<Attempt>(function, limited_goals, result.limits, &always, queries);
    more = round < max_limit_rounds ? limited->guess_limits() : decltype(more)();
    result.is_repeatable &= !limited->has_solver_failed();
  }
  if (limited) limited->check_threads();
  if (goals.is_guarding) always.check_threads(limited.get());
  if (limited && goals.is_guarding) limited->add_index_checks();
  if (limited && (limited->cost() < always.cost() || limited->has_fault() || !goals.is_guarding)) {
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
  llvm::PassBuilder builder;
  Analyses analyses(builder);
  const CheckedFunction function(task.interfaces, *task.interfaces.find(task.symbol), code.function(),
                                 CheckedFunction::Form::Inlined, analyses.functions);
  return prove(function, task.goals, queries);
}

} // namespace ferrule::proof
