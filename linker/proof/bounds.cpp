// Proves each demand on the accesses and calls, or finds out how it can fail.
#include "abi/support/text.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/ownership/wording.hpp"
#include "linker/proof/checks.hpp"
#include "linker/proof/demands.hpp"
#include "linker/proof/machine.hpp"

namespace ferrule::proof {
namespace {

class BoundsChecker {
public:
  BoundsChecker(Problem& problem, Trace& trace, Guarding guarding, Gaps& gaps)
      : problem_(problem), trace_(trace), demands_(problem, trace), is_guarding_(guarding == Guarding::Yes),
        gaps_(gaps) {}

  Findings run() {
    for (const Call& call : trace_.calls) {
      if (is_safe(*call.marker) || !call.callee->has_stated_contract) continue;
      for (const Demand& demand : demands_.of(call))
        if (!establish(demand)) gaps_.calls.insert(call.marker);
    }
    for (Touch& touch : trace_.touches)
      if (!check(touch) || !check_fields(touch)) gaps_.accesses.emplace(touch.instruction, touch.part);
    return std::move(findings_);
  }

private:
  bool check(Touch& touch) {
    // Safe code keeps to its views, and a callee whose bounds are proved keeps to its loans.
    bool is_covered = is_safe(*touch.instruction) && problem_.subject.function.is_safe() && touch.calls.empty();
    bool are_calls_sound = true;
    for (const std::size_t number : touch.calls) {
      const Call& call = trace_.calls[number];
      are_calls_sound &= !gaps_.calls.contains(call.marker);
      is_covered = are_calls_sound && call.callee->has_stated_contract;
      if (!call.callee->has_stated_contract || call.callee->verdicts[Property::Bounds].status != Status::Trusted)
        continue;
      const auto demand = touch.region != nullptr ? demands_.inside_loan(touch, call) : std::nullopt;
      if (demand && !establish(*demand)) gaps_.callees.insert(call.marker);
      is_covered &= demand && !gaps_.callees.contains(call.marker);
    }
    if (touch.region == nullptr || !touch.region->layout) {
      if (is_covered || problem_.rules_out(touch.guard)) return true;
      findings_.doubt(touch.region != nullptr
                          ? concat("the extent of ", problem_.subject.describe(touch.region->object), " is not known")
                          : concat("it ", ownership::verb(touch.use), " a pointer whose array is not known"),
                      *touch.instruction);
      return false;
    }
    const bool is_aligned = (is_covered && is_safe(*touch.instruction)) || establish(demands_.aligned(touch));
    // An offset without choices and wraps is what the proof of races needs.
    if (!is_safe(*touch.instruction)) touch.offset = problem_.simplified(touch.offset, touch.guard);
    const auto [plain, fits] = without_wraps(touch.offset);
    Demand direct = demands_.inside(touch, plain);
    direct.holds &= fits;
    const bool is_vouched_for = is_covered && is_safe(*touch.instruction) && touch.region->layout->is_dense();
    if (!is_vouched_for && !is_hopeless(touch) && is_proved(direct)) {
      touch.offset = plain;
      return is_aligned;
    }
    const Term offset = as_signed(touch.offset, 64);
    const bool is_inside =
        is_covered || establish(touch.region->layout->is_dense() ? demands_.inside(touch, offset) : direct);
    const bool is_dense = touch.region->layout->is_dense();
    touch.offset = is_dense ? offset : plain;
    if (is_dense) touch.guard &= touch.region->layout->contains(offset, touch.bytes);
    touch.tells_element = is_dense || !is_covered;
    return is_inside && is_aligned;
  }

  bool check_fields(const Touch& touch) {
    return touch.region == nullptr || llvm::all_of(touch.fields, [&](const auto& choices) {
             return establish(demands_.inside_field(touch, choices));
           });
  }

  /// The size of its array is not stated, and the code does not know it either.
  static bool is_hopeless(const Touch& touch) {
    return !touch.region->is_stated && !touch.guard.depends_on(on::free_value);
  }

  bool is_proved(const Demand& demand) {
    const Term fails = demand.guard & ~demand.holds;
    return findings_.is_enough() && !is_guarding_ ? fails.is_false() : problem_.rules_out(fails);
  }

  bool establish(const Demand& demand) {
    const Term fails = demand.guard & ~demand.holds;
    if (is_proved(demand)) return true;
    if (findings_.is_enough()) return false;
    const Term assumed = problem_.launch.assumptions(fails);
    if (!assumed.is_true() && problem_.rules_out(fails & assumed)) {
      findings_.doubt(rests_on_assume, *demand.instruction);
      return false;
    }
    Example example(problem_, fails & assumed);
    if (example.answer == Answer::Impossible && assumed.is_true()) return true;
    if (example.answer == Answer::Impossible)
      findings_.doubt(rests_on_assume, *demand.instruction);
    else if (example.answer == Answer::Unknown || !explain(demand, example))
      findings_.doubt(why_undecided(problem_, demand.question, demand.subject), *demand.instruction);
    if (!is_guarding_ && example.answer != Answer::Impossible) problem_.solver.hurry();
    return false;
  }

  /// Returns false if the example may be the analysis's own invention.
  bool explain(const Demand& demand, Example& example) {
    const ownership::Subject& subject = problem_.subject;
    if (!subject.function.is_kernel || llvm::any_of(problem_.launch.regions(), [&](const Region& region) {
          return !region.is_stated && region.slot &&
                 demand.promise.location == subject.contract.parameters[*region.slot].location;
        }))
      return false;
    const auto report = [&](Finding::Kind kind, std::string text, const Note& promise, const std::string& advice) {
      std::vector<Note> notes = {
          subject.note(*demand.instruction, concat(is_marker(*demand.instruction) ? "the call" : "the access", " by ",
                                                   example.spell_thread()))};
      if (!promise.text.empty()) notes.push_back(promise);
      notes.push_back({{}, example.spell_sizes()});
      if (!advice.empty()) notes.push_back({{}, advice});
      findings_.push_back({kind, std::move(text), std::move(notes)});
      return true;
    };
    const Term fails = demand.guard & ~demand.holds;
    const Trace again = replay_of(example);
    Demands demands(problem_, again, example.known());
    for (const Demand& seen : demands.at(*demand.instruction)) {
      if (!seen.can_be_certain || !seen.holds.is_false() || seen.guard.is_false() ||
          (seen.guard->sources & ~on::input) != 0)
        continue;
      if (!seen.guard.is_true())
        return report(Finding::Kind::Possible, seen.describe(), seen.promise,
                      "for some contents of " + join(inputs_in(problem_, seen.guard), " and ", quote));
      if (subject.contract.grid.empty() || subject.contract.block.empty())
        return report(Finding::Kind::Possible, seen.describe(), seen.promise,
                      "its contract should say how it is launched, with 'grid' and 'block'");
      if (fails.depends_on(on::free_value))
        return report(Finding::Kind::Possible, seen.describe(), seen.promise,
                      concat("a 'requires' clause should bound ", free_values_in(fails)));
      if (!example.is_ordinary) return report(Finding::Kind::Possible, seen.describe(), seen.promise, example.advice());
      return report(Finding::Kind::Certain, seen.describe(), seen.promise, "");
    }
    if (const auto inputs = inputs_in(problem_, demand.subject);
        !inputs.empty() && !demand.subject.depends_on(on::guess | on::memory | on::signal))
      return report(Finding::Kind::Possible,
                    concat("may go out of bounds, for some contents of ", join(inputs, " and ", quote)), demand.promise,
                    concat("say what it holds: assume all(v in ", inputs.front(), ": 0 <= v && v < ...)"));
    // A loop that takes millions of iterations to overflow cannot be replayed.
    const Term fits = without_wraps(demand.subject).second;
    if (!demand.subject.depends_on(on::iteration) || demand.subject.depends_on(on::guess) || fits.is_true() ||
        !problem_.rules_out(fails & fits))
      return false;
    findings_.push_back({Finding::Kind::Possible,
                         "may overflow an index in a loop",
                         {subject.note(*demand.instruction, "the access"), demand.promise, {{}, large_advice}}});
    return true;
  }

  Trace replay_of(Example& example) {
    Substitution known = example.known();
    return replay(problem_, known);
  }

  Problem& problem_;
  Trace& trace_;
  Demands demands_;
  bool is_guarding_;
  Gaps& gaps_;
  Findings findings_;
};

} // namespace

Findings check_bounds(Problem& problem, Trace& trace, Guarding guarding, Gaps& gaps) {
  return BoundsChecker(problem, trace, guarding, gaps).run();
}

} // namespace ferrule::proof
