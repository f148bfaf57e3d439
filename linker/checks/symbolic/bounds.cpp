// Bounds: proves each verification condition of the accesses and calls, or finds out how it can fail.
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/explain/explain.hpp"
#include "linker/proof/smt/machine.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::proof {
namespace {

class BoundsCheck {
public:
  BoundsCheck(ProofContext& context, const Trace& trace, bool is_guarding)
      : context_(context), trace_(trace), conditions_(context, trace), is_guarding_(is_guarding),
        findings_(discharge_unreached(context, trace, Property::Bounds)) {}

  BoundsResult run() {
    for (const llvm::Instruction* assumption : trace_.proved_assumptions) findings_.discharge({assumption});
    for (const Call& call : trace_.calls) {
      if (!call.callee->has_stated_contract) continue;
      // Unless one of the callee's accesses shows otherwise.
      findings_.discharge({call.marker, Obligation::callee_stays_inside});
      if (is_safe(*call.marker)) continue;
      bool holds = true;
      for (const VerificationCondition& condition : conditions_.of(call)) holds &= establish(condition);
      findings_.record({call.marker}, holds);
    }
    Trace in_bounds = trace_;
    for (SymbolicAccess& access : in_bounds.accesses)
      findings_.record({access.instruction, access.part}, check(access) && check_fields(access));
    return {std::move(findings_), std::move(in_bounds)};
  }

private:
  /// It also simplifies the access, with what it has learnt of it.
  bool check(SymbolicAccess& access) {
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
    const bool is_aligned = (is_covered && is_safe(*access.instruction)) || establish(conditions_.aligned(access));
    // An offset without choices and wraps is what the proof of races needs.
    if (!is_safe(*access.instruction)) access.offset = context_.simplified(access.offset, access.path_condition);
    const auto [plain, fits] = without_wraps(access.offset);
    VerificationCondition direct = conditions_.inside(access, plain);
    direct.holds &= fits;
    const bool is_vouched_for = is_covered && is_safe(*access.instruction) && access.region->layout->is_dense();
    if (!is_vouched_for && !is_hopeless(access) && is_proved(direct)) {
      access.offset = plain;
      return is_aligned;
    }
    const Term offset = as_signed(access.offset, 64);
    const bool is_inside =
        is_covered || establish(access.region->layout->is_dense() ? conditions_.inside(access, offset) : direct);
    const bool is_dense = access.region->layout->is_dense();
    access.offset = is_dense ? offset : plain;
    if (is_dense) access.path_condition &= access.region->layout->contains(offset, access.bytes);
    access.tells_element = is_dense || !is_covered;
    return is_inside && is_aligned;
  }

  bool check_fields(const SymbolicAccess& access) {
    return access.region == nullptr || llvm::all_of(access.fields, [&](const auto& choices) {
             return establish(conditions_.inside_field(access, choices));
           });
  }

  /// The size of its array is not stated, and the code does not know it either.
  static bool is_hopeless(const SymbolicAccess& access) {
    return !access.region->is_stated && !access.path_condition.depends_on(on::free_value);
  }

  bool is_proved(const VerificationCondition& condition) {
    const Term fails = condition.path_condition & ~condition.holds;
    return has_enough(findings_) && !is_guarding_ ? fails.is_false() : context_.rules_out(fails);
  }

  bool establish(const VerificationCondition& condition) {
    const Term fails = condition.path_condition & ~condition.holds;
    if (is_proved(condition)) return true;
    if (has_enough(findings_)) return false;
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
    if (auto finding = example.answer == Answer::Sat ? explain_bounds(context_, condition, example) : std::nullopt)
      findings_.add(std::move(*finding));
    else
      findings_.doubt(why_undecided(context_, condition.question, condition.operand), *condition.instruction);
    if (!is_guarding_) context_.solver.reduce_budget();
    return false;
  }

  ProofContext& context_;
  const Trace& trace_;
  BoundsConditions conditions_;
  bool is_guarding_;
  Findings findings_;
};

} // namespace

BoundsResult check_bounds(ProofContext& context, const Trace& trace, bool is_guarding) {
  return BoundsCheck(context, trace, is_guarding).run();
}

} // namespace ferrule::proof
