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
constexpr std::size_t max_facts = 160;
constexpr Integer most_threads = 1024;
/// What a witness would have for its sizes. The path may need them to be larger than the first.
constexpr std::array<Integer, 3> small_sizes = {3, 150, 5000};

using Part = Sparse::Part;

Integer magnitude(Integer value) { return value < 0 ? -value : value; }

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
      if (range.high > most_threads &&
          !(goal.parts().back().powers.is_one() && goal.parts().back().factor > range.high))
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

Unknown InequalitySystem::declare(Range range, bool is_size) {
  unknowns_.push_back({is_size});
  ranges_.push_back(range);
  witnesses_.clear();
  has_sought_witnesses_ = false;
  return size();
}

bool InequalitySystem::is_size(Powers powers) const {
  for (; !powers.is_one(); powers = powers.without_highest())
    if (!is_size(powers.highest())) return false;
  return true;
}

bool InequalitySystem::is_replaced(Unknown unknown) const {
  return llvm::is_contained(llvm::map_range(replacements_, std::mem_fn(&Replacement::unknown)), unknown);
}

void InequalitySystem::assume(const Sparse& fact) {
  if (is_contradictory_) return;
  Sparse plain = restated(fact);
  --work_left_;
  if (plain.is_lost() || range_of(plain).low >= 0 || llvm::is_contained(facts_, plain)) return;
  is_contradictory_ |= !narrow_by(plain, ranges_);
  if (std::erase_if(witnesses_, [&](const Box& point) { return range_of(plain, point).low < 0; }) != 0)
    has_sought_witnesses_ = false;
  if (range_of(plain).low < 0 && facts_.size() < max_facts) facts_.push_back(std::move(plain));
}

void InequalitySystem::replace(Unknown unknown, Integer factor, const Sparse& value) {
  if (value.is_lost() || value.has(unknown)) return;
  replacements_.push_back({unknown, factor, value});
  const Range range = ranges_[unknown];
  std::vector<Sparse> changed;
  std::erase_if(facts_, [&](const Sparse& fact) { return fact.has(unknown) && (changed.push_back(fact), true); });
  if (range.low > -Range::endless) changed.push_back(Sparse::of(unknown) - range.low);
  if (range.high < Range::endless) changed.push_back(range.high - Sparse::of(unknown));
  for (const Sparse& fact : changed) assume(fact);
}

Sparse InequalitySystem::rewritten(Sparse polynomial) const {
  for (const auto& [unknown, factor, value] : replacements_)
    if (polynomial.has(unknown)) polynomial = polynomial.with(unknown, value, factor);
  return polynomial;
}

Sparse InequalitySystem::restated(Sparse inequality) const {
  for (const auto& [unknown, factor, value] : replacements_)
    if (inequality.has(unknown)) inequality = (inequality * factor).with(unknown, value, factor);
  return inequality.tightened();
}

Range InequalitySystem::range_of(Powers powers, const Box& box) {
  Range range = powers.is_one() ? Range{1, 1} : box[powers.highest()];
  for (powers = powers.without_highest(); !powers.is_one(); powers = powers.without_highest())
    range = range * box[powers.highest()];
  return range;
}

Range InequalitySystem::range_of(const Sparse& polynomial, const Box& box) {
  Range range = polynomial.is_lost() ? Range() : Range{0, 0};
  for (const auto& [factor, powers] : polynomial.parts()) range = range + range_of(powers, box) * Range{factor, factor};
  return range;
}

Sparse InequalitySystem::upper_bound(Sparse polynomial) const {
  for (std::size_t unknown = size(); unknown > 0; --unknown) {
    if (is_size(unknown) || !polynomial.has(unknown)) continue;
    const Sparse alone = Sparse::of(unknown);
    const Sparse multiplier = polynomial.cofactor({1, Powers(unknown)});
    const auto is_bound = [&](const Sparse& fact) {
      return llvm::all_of((fact + alone).parts(), [&](const Part& part) { return is_size(part.powers); });
    };
    const auto fact = llvm::find_if(facts_, is_bound);
    const Range range = ranges_[unknown];
    const Sparse room = fact != facts_.end() ? *fact : Sparse(range.high) - alone;
    if (!is_evident(multiplier)) return Sparse::lost();
    polynomial = polynomial + multiplier * room;
  }
  return polynomial;
}

bool InequalitySystem::is_evident(const Sparse& goal) const {
  const Range range = range_of(goal);
  if (range.low >= 0 || range.high < 0) return range.low >= 0;
  // `rows * cols - cols` has no negative part once rows is counted from its least value.
  Sparse shifted = goal;
  llvm::SmallVector<Unknown, 8> moved;
  for (const Part& part : goal.parts()) {
    if (!is_size(part.powers)) return false;
    for (const Unknown unknown : part.powers.unknowns()) {
      if (ranges_[unknown].low < 0) return false;
      if (ranges_[unknown].low > 0 && !llvm::is_contained(moved, unknown)) moved.push_back(unknown);
    }
    const auto outweighs = [&](const Part& other) { return other.factor > 0 && part.powers.divides(other.powers); };
    if (part.factor < 0 && llvm::none_of(goal.parts(), outweighs)) return false;
  }
  for (const Unknown unknown : moved) shifted = shifted.with(unknown, Sparse::of(unknown) + ranges_[unknown].low);
  return !shifted.is_lost() && llvm::all_of(shifted.parts(), [](const Part& part) { return part.factor > 0; });
}

bool InequalitySystem::narrow_by(const Sparse& fact, Box& box) {
  llvm::SmallVector<Integer, 8> highs;
  Integer total = 0;
  for (const auto& [factor, powers] : fact.parts()) {
    highs.push_back((range_of(powers, box) * Range{factor, factor}).high);
    total += highs.back() == Range::endless ? 0 : highs.back();
  }
  const auto endless_parts = llvm::count(highs, Range::endless);
  if (endless_parts == 0 && total < 0) return false;
  for (const auto& [part, high] : llvm::zip(fact.parts(), highs)) {
    if (part.powers.is_one() || endless_parts != (high == Range::endless ? 1 : 0)) continue;
    // The product is at most this, or at least its negative.
    const Integer bound = floor_divide(total - (high == Range::endless ? 0 : high), magnitude(part.factor));
    if (magnitude(bound) >= Range::endless) continue;
    for (const Unknown unknown : part.powers.unknowns()) {
      Range& range = box[unknown];
      const Range others = range_of(part.powers.beyond(Powers(unknown)), box);
      if (others.low < (bound < 0 ? 0 : 1) || others.high < 1) continue;
      const Integer most = floor_divide(bound, bound < 0 ? others.high : others.low);
      if (part.factor < 0)
        range.high = std::min(range.high, most);
      else
        range.low = std::max(range.low, -most);
      if (range.low > range.high) return false;
    }
  }
  return true;
}

void InequalitySystem::propagate() {
  for (int round = 0; round < 2; ++round)
    for (const Sparse& fact : facts_) is_contradictory_ = is_contradictory_ || !narrow_by(fact, ranges_);
  work_left_ -= std::ssize(facts_);
}

std::optional<InequalitySystem::Box> InequalitySystem::find_witness(Integer size, bool is_late) const {
  Box box = ranges_;
  const auto fix = [&](Unknown unknown, Integer wish) {
    Box narrower = box;
    const Integer value = std::clamp(wish, box[unknown].low, box[unknown].high);
    narrower[unknown] = {value, value};
    for (const Sparse& fact : facts_)
      if (fact.has(unknown) && (--work_left_, !narrow_by(fact, narrower))) return false;
    box = std::move(narrower);
    return true;
  };
  const auto holds = [&](const Sparse& fact) { return range_of(restated(fact), box).low >= 0; };
  const auto may_apply = [&](const Case& each) { return llvm::all_of(each.conditions, holds); };
  for (std::size_t unknown = 1; unknown < box.size(); ++unknown) {
    if (is_replaced(unknown) && !llvm::any_of(facts_, [&](const Sparse& fact) { return fact.has(unknown); })) continue;
    Integer wish = is_late ? power_of_two(40) : 0;
    if (is_size(unknown)) wish = size + unknown % 3;
    for (const Case& each : unknowns_[unknown].cases)
      if (may_apply(each)) wish = range_of(rewritten(each.value), box).low;
    if (!fix(unknown, wish) && !fix(unknown, is_late ? 0 : power_of_two(40))) return std::nullopt;
  }
  for (const auto& [unknown, variable] : llvm::enumerate(unknowns_)) {
    const auto applies = [&](const Case& each) {
      return may_apply(each) && range_of(rewritten(each.value - Sparse::of(unknown)), box).lies_in({0, 0});
    };
    if (!variable.cases.empty() && llvm::none_of(variable.cases, applies)) return std::nullopt;
  }
  return llvm::all_of(facts_, holds) ? std::optional(std::move(box)) : std::nullopt;
}

void InequalitySystem::find_witnesses() {
  has_sought_witnesses_ = true;
  witnesses_.clear();
  const auto add = [&](Integer size, bool is_late) {
    std::optional<Box> point = find_witness(size, is_late);
    if (point) witnesses_.push_back(std::move(*point));
    return point.has_value();
  };
  for (const bool is_late : {true, false})
    for (const Integer size : small_sizes)
      if (add(size, is_late)) break;
  add(power_of_two(31), true);
}

bool InequalitySystem::is_refuted(const Sparse& goal) const {
  return llvm::any_of(witnesses_, [&](const Box& point) { return range_of(goal, point).high < 0; });
}

bool InequalitySystem::proves(const Sparse& goal, Effort effort) {
  if (is_contradictory_) return true;
  const Sparse plain = restated(goal);
  return is_evident(plain) || Search(*this, effort).run(plain);
}

} // namespace ferrule::proof
