#include "linker/checks/symbolic/prover.hpp"

#include "frontends/ir/analyses.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/extraction.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/executor.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

class Prover {
public:
  Prover(const CheckedFunction& function, const Goals& goals, std::string* queries)
      : function_(function), goals_(goals), solver_(queries) {}

  ProofResult run() {
    try {
      ProofContext context(function_, solver_);
      check(context);
    } catch (const Undecided& undecided) {
      Findings findings;
      findings.add(Finding::undecided(undecided.reason, undecided.location));
      // What was concluded before then still stands.
      for (const Property property : {Property::Bounds, Property::Races}) conclude(property, findings);
    }
    // The code is held to what the executor took it to mean only if something rests on that.
    if (has_unmodelled_ && llvm::none_of(llvm::make_second_range(result_.outcomes), std::mem_fn(&Outcome::holds)))
      result_.was_executed = result_.has_proper_divisors = false;
    result_.is_repeatable = !solver_.has_failed();
    return std::move(result_);
  }

private:
  bool is_open(Property property) const { return goals_.open.contains(property); }

  void conclude(Property property, const Findings& findings) {
    if (is_open(property)) result_.outcomes.try_emplace(property, Outcome::conclude(function_, property, findings));
  }

  void check(ProofContext& context) {
    const Trace trace = execute(context);
    result_.was_executed = true;
    has_unmodelled_ = trace.has_unmodelled;
    result_.has_proper_divisors = trace.has_proper_divisors;
    result_.assumes_whole_warps = trace.assumes_whole_warps;
    if (is_open(Property::Barriers))
      conclude(Property::Barriers, check_barriers(context, trace, result_.assumes_no_races));

    // The proof of races needs the accesses in the form that this leaves them in, even if bounds are not open.
    if (goals_.are_bounds_excused) solver_.reduce_budget();
    BoundsResult bounds = check_bounds(context, trace, goals_.is_guarding);
    for (const llvm::Instruction& instruction : llvm::instructions(function_.ir))
      if (is_fault_report(instruction))
        bounds.findings.add(Finding::guarded("an index is checked as the kernel runs", location_of(instruction)));
    conclude(Property::Bounds, bounds.findings);
    if (is_open(Property::Bounds) && bounds.findings.has(Finding::Kind::Certain)) return;

    if (is_open(Property::Aliasing)) {
      // If this fails too, the static check has the better words for it.
      const Outcome aliasing = Outcome::conclude(function_, Property::Aliasing, check_aliasing(context, trace));
      if (aliasing.holds()) result_.outcomes.emplace(Property::Aliasing, aliasing);
    }
    if (is_open(Property::Races)) conclude(Property::Races, check_races(context, bounds, goals_.may_be_guarded));
  }

  const CheckedFunction& function_;
  const Goals& goals_;
  Solver solver_;
  ProofResult result_;
  bool has_unmodelled_ = false;
};

} // namespace

ProofResult prove(const ProofTask& task, std::string* queries) {
  const ExtractedFunction code(task.bitcode);
  llvm::PassBuilder builder;
  Analyses analyses(builder);
  const CheckedFunction function(task.interfaces, *task.interfaces.find(task.symbol), code.function(),
                                 CheckedFunction::Form::Inlined, analyses.functions);
  return Prover(function, task.goals, queries).run();
}

} // namespace ferrule::proof
