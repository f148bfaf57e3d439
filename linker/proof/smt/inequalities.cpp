// What is known: the facts, the ranges that they give the unknowns, and a few points at which all of them hold.
// inequality_search.cpp has the proofs.
#include "linker/proof/smt/inequalities.hpp"

#include <llvm/ADT/STLExtras.h>

namespace ferrule::proof {
namespace {

using Part = Sparse::Part;

constexpr std::size_t max_facts = 160;
/// What a witness would have for its sizes. The path may need them to be larger than the first.
constexpr std::array<Integer, 3> small_sizes = {3, 150, 5000};

} // namespace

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

} // namespace ferrule::proof
