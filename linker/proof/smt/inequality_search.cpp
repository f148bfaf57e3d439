// If `fact >= 0` and `m >= 0`, then `goal >= 0` follows from `goal - m * fact >= 0`. As in Fourier-Motzkin elimination,
// m is chosen so that an unknown cancels, but here it may be a polynomial. For `x[row * cols + col]`:
//
//   goal   rows * cols - 1 - row * cols - col
//   fact   cols - 1 - col,   m = 1         rows * cols - cols - row * cols
//   fact   rows - 1 - row,   m = cols      0
//
// What differs between threads goes first, then the sizes, until the ranges of the unknowns show the rest. Each step is
// valid whichever is chosen, so the order decides only whether a proof is found. The step that leaves the least is
// usually the right one, and the search departs from it at first nowhere, then in one place, and so on (limited
// discrepancy search). An early mistake then does not use up the budget. A few points at which the facts hold cut the
// search short: a goal that is negative at one of them is false, or has been weakened too much.
#include "linker/proof/smt/inequalities.hpp"

#include <llvm/ADT/STLExtras.h>

#include <map>

namespace ferrule::proof {
namespace {

/// Of one proof, for each effort.
constexpr std::array<int, 3> max_goals = {20, 40, 400};
constexpr int max_departures = 3;
constexpr std::size_t max_steps = 40;
constexpr Integer most_threads = 1024;

using Part = Sparse::Part;

} // namespace

class InequalitySystem::Search {
public:
  Search(InequalitySystem& system, Effort effort) : system_(system), effort_(effort), facts_(system.facts_) {}

  bool run(const Sparse& goal) {
    if (system_.is_refuted(goal)) return false;
    if (!system_.has_sought_witnesses_ || effort_ == Effort::Least) {
      if (proves(goal, 0)) return true;
      if (!was_cut_ || effort_ == Effort::Least) return false;
      system_.find_witnesses();
      tried_.clear();
    }
    was_cut_ = !system_.is_refuted(goal);
    for (int departures = 0; departures <= max_departures && std::exchange(was_cut_, false); ++departures)
      if (proves(goal, departures)) return true;
    return false;
  }

private:
  /// What is left to prove after a step, and the fact that it has used.
  struct Step {
    Sparse goal;
    std::size_t fact;
    std::tuple<bool, std::size_t, std::size_t, std::size_t> cost;
  };
  static constexpr std::size_t no_fact = -1;

  bool proves(const Sparse& goal, int departures) {
    if (goal.is_lost()) return false;
    if (system_.is_evident(goal)) return true;
    if (system_.range_of(goal).high < 0 || used_.size() >= max_steps) return false;
    // A goal that has failed may yet hold in a case, with its conditions.
    if (cases_ == 0) {
      const auto [tried, is_new] = tried_.try_emplace(goal, departures);
      if (!is_new && tried->second >= departures) return false;
      tried->second = departures;
    }
    if (++goals_ > max_goals[static_cast<std::size_t>(effort_)] || system_.work_left_ <= 0) return false;

    Unknown chosen = 0;
    std::vector<Step> steps = steps_from(goal, chosen);
    system_.work_left_ -= std::ssize(steps) + 2;
    if (llvm::any_of(steps, [&](const Step& step) { return system_.range_of(step.goal).low >= 0; })) return true;
    std::ranges::sort(steps, {}, &Step::cost);
    for (const auto& [place, step] : llvm::enumerate(steps)) {
      if (place > 0 && departures == 0) {
        was_cut_ = true;
        break;
      }
      used_.push_back(step.fact);
      const bool holds = proves(step.goal, place > 0 ? departures - 1 : departures);
      used_.pop_back();
      if (holds) return true;
    }
    return chosen != 0 && proves_by_cases(goal, chosen, departures);
  }

  bool proves_by_cases(const Sparse& goal, Unknown unknown, int departures) {
    return llvm::all_of(system_.unknowns_[unknown].cases, [&](const Case& each) {
      std::vector<Sparse> outer = facts_;
      for (Sparse& fact : facts_)
        if (fact.has(unknown)) fact = system_.restated(fact.with(unknown, each.value));
      for (const Sparse& condition : each.conditions) facts_.push_back(system_.restated(condition));
      used_.push_back(no_fact);
      ++cases_;
      const bool holds = proves(system_.restated(goal.with(unknown, each.value)), departures);
      --cases_;
      used_.pop_back();
      facts_ = std::move(outer);
      return holds;
    });
  }

  /// `chosen` gets an unknown with cases, if there is one among those that the steps remove.
  std::vector<Step> steps_from(const Sparse& goal, Unknown& chosen) {
    Unknown varying = 0;
    const Part* worst = nullptr;
    for (const Part& part : goal.parts()) {
      for (const Unknown unknown : part.powers.unknowns())
        if (!system_.is_size(unknown)) varying = std::max(varying, unknown);
      if (!part.powers.is_one() && (part.factor < 0 || range_of(part.powers, system_.ranges_).low < 0) &&
          (worst == nullptr || part.powers.degree() > worst->powers.degree()))
        worst = &part;
    }
    llvm::SmallVector<Unknown, 8> targets;
    if (varying != 0) targets = {varying};
    if (varying == 0 && worst != nullptr) targets = worst->powers.unknowns();
    if (targets.empty())
      for (const Part& part : goal.parts()) targets.append(part.powers.unknowns());
    llvm::sort(targets);
    targets.erase(llvm::unique(targets), targets.end());

    std::vector<Step> steps;
    const auto is_target = [&](const Part& part) {
      return llvm::any_of(targets, [&](Unknown unknown) { return part.powers.has(unknown); });
    };
    for (const auto& [index, fact] : llvm::enumerate(facts_))
      for (const Part& part : fact.parts())
        if (is_target(part) && !llvm::is_contained(used_, index)) cancel(goal, fact, part, index, varying, steps);
    for (const Unknown unknown : targets) {
      const Range range = system_.ranges_[unknown];
      if (!system_.unknowns_[unknown].cases.empty()) chosen = unknown;
      const Powers alone(unknown);
      if (range.low > -Range::endless)
        cancel(goal, Sparse::of(unknown) - range.low, {1, alone}, no_fact, varying, steps);
      const std::size_t known = steps.size();
      if (range.high < Range::endless)
        cancel(goal, range.high - Sparse::of(unknown), {-1, alone}, no_fact, varying, steps);
      // A wide range rules out overflow, and seldom anything else.
      const Integer constant = goal.parts().back().powers.is_one() ? goal.parts().back().factor : 0;
      if (range.high > most_threads && constant <= range.high)
        for (Step& step : llvm::drop_begin(steps, known)) std::get<0>(step.cost) = true;
    }
    return steps;
  }

  /// Adds the steps that cancel the goal's multiples of `part`, which is one of the fact's.
  void cancel(const Sparse& goal, const Sparse& fact, const Part& part, std::size_t index, Unknown varying,
              std::vector<Step>& steps) {
    const Integer sign = part.factor < 0 ? -1 : 1;
    const Sparse multiple = goal.cofactor({sign, part.powers});
    if (multiple.is_zero()) return cancel_larger(goal, fact, part, index, varying, steps);
    Sparse multiplier = multiple;
    if (!is_non_negative(multiplier))
      multiplier = multiple.filtered(
          [&](const Part& each) { return system_.range_of(Sparse(each.factor, each.powers)).low >= 0; });
    if (multiplier.is_zero()) return;
    const Integer common = greatest_common_divisor(multiplier.content(true), part.factor);
    // Among integers, `goal >= 0` follows from `scale * (goal + 1) >= 1`.
    const Integer scale = magnitude(part.factor) / common;
    add((goal + 1) * scale - 1 - multiplier.cofactor({common, {}}) * fact, index, false, steps);
  }

  /// The same where the fact has the unknown times a size, and the goal has it without.
  void cancel_larger(const Sparse& goal, const Sparse& fact, const Part& part, std::size_t index, Unknown varying,
                     std::vector<Step>& steps) {
    for (const Part& own : goal.parts()) {
      if (own.powers.is_one() || !own.powers.divides(part.powers) || (own.factor < 0) != (part.factor < 0)) continue;
      const Powers size = part.powers.beyond(own.powers);
      const Range sizes = range_of(size, system_.ranges_);
      const Integer common = greatest_common_divisor(own.factor, part.factor);
      const Sparse used = fact * (magnitude(own.factor) / common);
      const Integer scale = magnitude(part.factor) / common;
      if (varying != 0 && own.powers.has(varying) && sizes.low >= 0)
        add((goal + 1) * Sparse(scale, size) - 1 - used, index, true, steps);
      // A limit on `n * h * w` is one on `h * w`.
      if (own.factor < 0 && sizes.low >= 1 && range_of(own.powers, system_.ranges_).low >= 0)
        add((goal - Sparse(own.factor, own.powers) + Sparse(own.factor, part.powers) + 1) * scale - 1 - used, index,
            varying != 0, steps);
    }
  }

  void add(const Sparse& goal, std::size_t fact, bool is_unusual, std::vector<Step>& steps) {
    if (goal.is_lost() || system_.range_of(goal).high < 0) return;
    // In a case, the witnesses need not meet its conditions.
    if (cases_ == 0 && system_.is_refuted(goal)) return;
    Step step{goal.tightened(), fact, {is_unusual, 0, 0, steps.size()}};
    for (const Part& part : step.goal.parts()) {
      std::get<1>(step.cost) += system_.is_size(part.powers) ? 0 : 1;
      std::get<2>(step.cost) +=
          part.factor < 0 ? part.powers.degree() + llvm::bit_width(static_cast<std::uint64_t>(-part.factor)) : 0;
    }
    if (llvm::none_of(steps, [&](const Step& other) { return other.goal == step.goal; }))
      steps.push_back(std::move(step));
  }

  bool is_non_negative(const Sparse& multiplier) const {
    if (system_.is_evident(multiplier)) return true;
    if (multiplier.parts().size() < 2) return false;
    // As `(steps - first) * width` is, if `first <= steps`.
    return llvm::any_of(facts_, [&](const Sparse& fact) {
      if (fact.parts().empty() || fact.parts().size() > multiplier.parts().size() + 1) return false;
      const Sparse times = multiplier.cofactor(fact.parts().front());
      return !times.is_zero() && system_.is_evident(times) && system_.is_evident(multiplier - times * fact);
    });
  }

  InequalitySystem& system_;
  Effort effort_;
  std::vector<Sparse> facts_;
  /// By the steps that have led to the goal at hand.
  llvm::SmallVector<std::size_t, 16> used_;
  /// With how many departures.
  std::map<Sparse, int> tried_;
  int goals_ = 0;
  /// How many cases the goal at hand is in.
  int cases_ = 0;
  bool was_cut_ = false;
};

bool InequalitySystem::proves(const Sparse& goal, Effort effort) {
  if (is_contradictory_) return true;
  const Sparse plain = restated(goal);
  return is_evident(plain) || Search(*this, effort).run(plain);
}

} // namespace ferrule::proof
