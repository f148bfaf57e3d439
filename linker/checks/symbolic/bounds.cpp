// Bounds: proves each verification condition of the accesses and calls, or finds out how it can fail.
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/coordinates.hpp"
#include "linker/proof/explain/explain.hpp"
#include "linker/proof/smt/machine.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::proof {
namespace {

constexpr Sources data = on::input | on::memory | on::atomic;

/// Whether it grows with a loaded value, on every path. Then no replay can show a fault that is certain.
bool follows_data(Term offset) {
  using enum Node::Kind;
  if (!offset.depends_on(data)) return false;
  // A loop's variable may depend on data too, but a replay knows its first value.
  if (offset->kind == Application) return offset->symbol->sources != 0 && (offset->symbol->sources & ~data) == 0;
  return llvm::is_contained({Sum, Product, Quotient, Wrap}, offset->kind) && offset->range.high > power_of_two(24) &&
         llvm::any_of(offset->operands, follows_data);
}

static_assert(SymbolicAccess::by_descriptor == Obligation::whole);

class BoundsCheck {
public:
  BoundsCheck(ProofContext& context, const Trace& trace, bool is_guarding, const Findings& known)
      : context_(context), trace_(trace), conditions_(context, trace), is_guarding_(is_guarding), known_(known),
        findings_(discharge_unreached(context, trace, Property::Bounds)) {}

  BoundsResult run() {
    for (const llvm::Instruction* assumption : trace_.proved_assumptions) findings_.discharge({assumption});
    for (const Call& call : trace_.calls) {
      if (!call.callee->has_stated_contract) continue;
      // Unless one of the callee's accesses shows otherwise.
      findings_.discharge({call.marker, Obligation::callee_stays_inside});
      if (is_safe(*call.marker)) continue;
      bool holds = true;
      for (const VerificationCondition& condition : conditions_.of(call)) {
        if (establish(condition)) continue;
        holds = false;
        // Its description refers to what will be gone.
        open_conditions_.push_back({condition.instruction, condition.path_condition, condition.holds});
      }
      findings_.record({call.marker}, holds);
    }
    Trace in_bounds = trace_;
    for (auto&& [original, access] : llvm::zip(trace_.accesses, in_bounds.accesses)) {
      unsigned& failures = failures_[difficulty_of(access)];
      has_given_up_ = is_guarding_ && (is_hard(access) ? failures > 0 : failures >= max_failures && has_seen_enough());
      const bool is_inside = check(access);
      if (!is_inside) {
        open_accesses_.push_back(original);
        ++failures;
      }
      findings_.record({access.instruction, access.part}, is_inside);
      has_given_up_ &= !is_inside;
      findings_.record({access.instruction, Obligation::in_field + access.part}, check_fields(access, is_inside));
      has_given_up_ = false;
    }
    return {std::move(findings_), std::move(in_bounds), std::move(open_accesses_), std::move(open_conditions_)};
  }

private:
  /// Its region, whether it may overflow, and whether it is hard.
  using Difficulty = std::tuple<const Region*, bool, bool>;

  /// Where the solver fails on such an access, it takes long over it.
  static bool is_hard(const SymbolicAccess& access) {
    return follows_data(access.offset) || has_node(access.offset, Node::Kind::Division);
  }

  static Difficulty difficulty_of(const SymbolicAccess& access) {
    return {access.region, has_node(access.offset, Node::Kind::Wrap), is_hard(access)};
  }

  /// It also simplifies the access, with what it has learnt of it.
  bool check(SymbolicAccess& access) {
    if (access.is_clipped) {
      if (!access.region->is_input) simplify_clipped(access);
      return true;
    }
    // Safe code keeps to its views, and a callee whose bounds are proved keeps to the arrays that it borrows.
    bool is_covered = is_safe(*access.instruction) && context_.function.interface.is_safe && access.calls.empty();
    bool are_calls_sound = true;
    for (const std::size_t number : access.calls) {
      const Call& call = trace_.calls[number];
      are_calls_sound &= !findings_.was_left_open({call.marker});
      is_covered = are_calls_sound && call.callee->has_stated_contract;
      if (!call.callee->has_stated_contract || call.callee->bounds != Status::Trusted) continue;
      const auto condition = access.region != nullptr ? conditions_.inside_borrow(access, call) : std::nullopt;
      const Obligation stays_inside{call.marker, Obligation::callee_stays_inside};
      if (condition && !establish(*condition)) findings_.leave_open(stays_inside);
      is_covered &= condition && !findings_.was_left_open(stays_inside);
    }
    if (access.region == nullptr || !access.region->layout) {
      if (is_covered || context_.rules_out(access.path_condition)) return true;
      findings_.doubt(
          access.region != nullptr
              ? concat("the extent of ", describe(context_.function, access.region->object), " is not known")
              : concat("it ", verb(access.kind), " a pointer whose array is not known"),
          *access.instruction);
      return false;
    }
    const bool is_known = access.region->layout->is_dense() && known_.is_discharged({access.instruction, access.part});
    const auto size = conditions_.has_legal_size(access);
    const bool is_aligned = is_known || (is_covered && is_safe(*access.instruction)) ||
                            (establish(conditions_.aligned(access)) && (!size || establish(*size)));
    // An offset without choices and wraps is what the proof of races needs.
    if (!is_safe(*access.instruction) && !has_given_up_)
      access.offset = context_.simplified(access.offset, access.path_condition);
    const auto [plain, fits] = without_wraps(access.offset);
    VerificationCondition direct = conditions_.inside(access, plain);
    const Term contains = std::exchange(direct.holds, direct.holds & fits);
    const bool is_vouched_for = is_covered && is_safe(*access.instruction) && access.region->layout->is_dense();
    if (!is_vouched_for && !is_hopeless(access) &&
        ((is_known && fits.is_true()) || is_shown(access, plain, contains, fits) || is_proved(direct) ||
         is_proved_by_axes(access, fits))) {
      access.offset = plain;
      return is_aligned;
    }
    const Term offset = as_signed(access.offset, 64);
    const bool is_inside = is_known || is_covered ||
                           establish(access.region->layout->is_dense() ? conditions_.inside(access, offset) : direct);
    const bool is_dense = access.region->layout->is_dense();
    access.offset = is_dense ? offset : plain;
    if (is_dense) access.path_condition &= access.region->layout->contains(offset, access.bytes);
    access.tells_element = is_dense || !is_covered;
    return is_inside && is_aligned;
  }

  /// The hardware keeps it inside. But the proof of races needs its offset without wraps all the same.
  void simplify_clipped(SymbolicAccess& access) {
    access.offset = context_.simplified(access.offset, access.path_condition);
    const auto [plain, fits] = without_wraps(access.offset);
    if (!context_.rules_out(~fits, access.path_condition)) return;
    Substitution unwrapped;
    for (const Term wrap : wraps_in(access.offset)) unwrapped.set(wrap, context_.terms.constant(0));
    access.offset = plain;
    access.path_condition = unwrapped(access.path_condition);
  }

  /// Of an access that may leave its array, that is the fault to report.
  bool check_fields(const SymbolicAccess& access, bool is_inside) {
    if (access.region == nullptr) return is_inside;
    return llvm::all_of(access.fields, [&](const auto& choices) {
      const VerificationCondition condition = conditions_.inside_field(access, choices);
      return is_inside ? establish(condition) : is_guarding_ && is_proved(condition);
    });
  }

  /// The size of its array is not stated, and the code does not know it either.
  static bool is_hopeless(const SymbolicAccess& access) {
    return !access.region->is_stated && !access.path_condition.depends_on(on::free_value);
  }

  /// Whether it has stopped looking for faults. A guard gets the whole budget for proofs, but for faults no more than
  /// any other link does.
  bool has_seen_enough() const {
    return has_enough(findings_) ||
           (work_at_first_failure_ && *work_at_first_failure_ - context_.solver.work_left() > Solver::reduced_budget);
  }

  bool wants_proofs() const { return is_guarding_ || !has_seen_enough(); }
  bool asks_solver() const { return !has_given_up_ && wants_proofs(); }

  bool is_proved(const VerificationCondition& condition) {
    const Term fails = condition.path_condition & ~condition.holds;
    // Where elimination fails on a division, more lemmas only cost time.
    const Lemmas most = has_node(condition.holds, Node::Kind::Division) ? Lemmas::Few : Lemmas::Many;
    return fails.is_false() || (wants_proofs() && context_.shows(condition.holds, condition.path_condition)) ||
           (asks_solver() && context_.rules_out(fails, most));
  }

  /// Without the solver. `contains` is about the `plain` offset, which is the real one if `fits` holds.
  bool is_shown(const SymbolicAccess& access, Term plain, Term contains, Term fits) {
    if (!wants_proofs()) return false;
    return context_.shows(contains & fits, access.path_condition) ||
           (!follows_data(plain) && has_indices_in_range(context_, access, plain) &&
            context_.shows(fits, access.path_condition & contains));
  }

  /// It helps where only a `requires` or a limit keeps a product from overflowing.
  bool is_proved_by_axes(const SymbolicAccess& access, Term fits) {
    return asks_solver() && !fits.is_true() && context_.launch.has_conditions() && !is_hard(access) &&
           context_.launch.declared_layout(*access.region).axes.size() > 1 &&
           is_inside_on_each_axis(context_, access, access.offset, access.path_condition);
  }

  std::optional<Finding> explain(const VerificationCondition& condition, Counterexample& example) {
    return example.answer == Answer::Sat ? explain_bounds(context_, condition, example) : std::nullopt;
  }

  bool establish(const VerificationCondition& condition) {
    const Term fails = condition.path_condition & ~condition.holds;
    if (is_proved(condition)) return true;
    if (has_seen_enough() || (is_guarding_ && follows_data(condition.operand))) return false;
    const Term assumed = context_.launch.assumptions(fails);
    if (!assumed.is_true() && context_.rules_out(fails & assumed)) {
      findings_.add(Finding::assumed(location_of(*condition.instruction)));
      return false;
    }
    Counterexample example(context_, fails & assumed);
    if (example.answer == Answer::Unsat && assumed.is_true()) return true;
    if (example.answer == Answer::Unsat) {
      findings_.add(Finding::assumed(location_of(*condition.instruction)));
      return false;
    }
    auto finding = explain(condition, example);
    if (!finding && example.answer == Answer::Sat && condition.can_be_certain && condition.is_surely_broken) {
      Counterexample sure(context_, fails & assumed & *condition.is_surely_broken);
      finding = explain(condition, sure);
    }
    if (finding)
      findings_.add(std::move(*finding));
    else
      findings_.doubt(why_undecided(context_, condition.question, condition.operand), *condition.instruction);
    if (!is_guarding_) context_.solver.reduce_budget();
    if (!work_at_first_failure_) work_at_first_failure_ = context_.solver.work_left();
    return false;
  }

  ProofContext& context_;
  const Trace& trace_;
  BoundsConditions conditions_;
  bool is_guarding_;
  const Findings& known_;
  Findings findings_;
  std::vector<SymbolicAccess> open_accesses_;
  std::vector<VerificationCondition> open_conditions_;
  std::map<Difficulty, unsigned> failures_;
  std::optional<std::int64_t> work_at_first_failure_;
  /// Of the access at hand.
  bool has_given_up_ = false;
};

} // namespace

BoundsResult check_bounds(ProofContext& context, const Trace& trace, bool is_guarding, const Findings& known) {
  return BoundsCheck(context, trace, is_guarding, known).run();
}

} // namespace ferrule::proof
