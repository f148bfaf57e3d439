// Closed forms for the counters of a ring of buffers:
//
//   if (++stage == 3) { stage = 0; phase ^= 1; }
//
// Compilers and authors spell this in many ways, so no spelling is matched. A ring is small, and what one iteration
// does is tried on each of its values. If that always moves the position `stage + 3 * phase` on by one step, modulo 6,
// then iteration k is at position `first + k * step`, and the stage and the phase are the digits of that.
//
// The step need not be a constant. To an outer loop that carries the ring on, it is the inner loop's trip count.
#include "linker/proof/recurrence.hpp"
#include "linker/proof/smt/machine.hpp"

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

constexpr Integer max_ring = 64;

Term next_of(const LoopCarried& word, llvm::ArrayRef<std::pair<Term, Integer>> values) {
  Substitution now;
  for (const auto& [variable, value] : values) now.set(variable, variable->pool->constant(value));
  return reduce(now(word.next), word.width);
}

/// A term that is congruent to `step`, with the remainders taken out of it. `T % 3` becomes `T`.
Term unreduced(Term step, Integer modulus, unsigned choices_left = 3) {
  Polynomial whole(step);
  llvm::erase_if(whole.parts, [&](const Monomial& part) { return part.factor % modulus == 0; });
  step = step->pool->sum(whole);
  const auto* choice = llvm::find_if(whole.parts, [](const Monomial& part) { return part.term->kind == Kind::Choice; });
  if (choice == whole.parts.end() || choices_left == 0) return step;
  const auto side = [&](bool holds) {
    Substitution decided;
    decided.set(choice->term->operands[0], step->pool->truth(holds));
    return unreduced(decided(step), modulus, choices_left - 1);
  };
  return choose(choice->term->operands[0], side(true), side(false));
}

/// A word that may take the values 0, unit, ..., (size - 1) * unit in turn.
struct RingShape {
  Integer size;
  Integer unit;
};

llvm::SmallVector<RingShape> likely_shapes(const LoopCarried& word) {
  const Term second = next_of(word, {{word.variable, 0}});
  llvm::SmallVector<RingShape> shapes;
  if (const auto unit = second.constant()) {
    for (Integer size = 2; *unit > 0 && size <= max_ring; ++size) {
      const auto next = next_of(word, {{word.variable, (size - 1) * *unit}}).constant();
      if (next == 0 && size * *unit <= Range::of_bits(word.width, false).high / 2 + 2) shapes.push_back({size, *unit});
      if (next != size * *unit) break;
    }
    return shapes;
  }
  for_each_node(second, on::anything, [&](Term node) {
    if (node->kind == Kind::Quotient && node->number <= max_ring) shapes.push_back({node->number, 1});
  });
  return shapes;
}

Term number_of(Term word, unsigned width) { return as_integer(word, width, width > 1); }

} // namespace

void Recurrence::solve_rings(Term entered) {
  for (const auto& [index, word] : llvm::enumerate(carried_)) {
    if (word.kind != LoopCarried::Kind::Index || needs_[index].size() != 1 || !needs_[index].contains(index) ||
        has_counter(word.next) || is_invariant(reduce(word.next - word.variable, word.width)))
      continue;
    for (const auto [size, unit] : likely_shapes(word)) {
      if (!solve_ring({index, std::nullopt, size, unit}, entered)) continue;
      for (const auto& [other, phase] : llvm::enumerate(carried_))
        if (phase.kind == LoopCarried::Kind::Index && needs_[other].size() == 2 && needs_[other].contains(index) &&
            needs_[other].contains(other) && !has_counter(phase.next))
          solve_ring({index, other, size, unit}, entered);
      break;
    }
  }
}

bool Recurrence::solve_ring(const Ring& ring, Term entered) {
  const LoopCarried& stage = carried_[ring.stage];
  const std::size_t index = ring.phase.value_or(ring.stage);
  const LoopCarried& word = carried_[index];
  const Integer laps = ring.phase ? 2 : 1;
  const auto digit = [&](Term position) {
    return ring.phase ? remainder(quotient(position, ring.size), 2) : remainder(position, ring.size) * ring.unit;
  };
  const auto next_at = [&](Integer place, Integer lap) {
    return ring.phase ? next_of(word, {{stage.variable, place * ring.unit}, {word.variable, lap}})
                      : next_of(word, {{stage.variable, place * ring.unit}});
  };
  Term step = quotient(next_of(stage, {{stage.variable, 0}}), ring.unit);
  if (ring.phase) step = step + next_at(0, 0) * ring.size;
  step = unreduced(step, laps * ring.size);
  const auto moves_on = [&](Range places) {
    Term holds = terms_.truth(true);
    for (Integer place = places.low; place <= places.high; ++place) {
      for (Integer lap = 0; lap < laps; ++lap)
        holds &= same_word(next_at(place, lap), digit(step + (place + lap * ring.size)), word.width);
      // The phase follows the stage only if that moves on too.
      if (ring.phase)
        holds &= same_word(next_of(stage, {{stage.variable, place * ring.unit}}),
                           remainder(step + place, ring.size) * ring.unit, stage.width);
    }
    return holds.is_true() || context_.rules_out(~holds, Lemmas::Few);
  };
  if (!moves_on({0, ring.size - 1})) return false;

  // A pipeline that increments before it reads starts one place before the ring.
  const Term first = number_of(stage.first, stage.width);
  const bool starts_before = first->range.low < 0 && first->range.low >= -ring.unit && moves_on({-1, -1});
  Term start = quotient(first, ring.unit);
  Term is_in_ring = equal(first, start * ring.unit) & within(start, {starts_before ? -1 : 0, ring.size - 1});
  if (ring.phase) {
    const Term lap = number_of(word.first, word.width);
    is_in_ring &= within(lap, {0, 1});
    start = start + lap * ring.size;
  }
  if (is_in_ring.is_false()) return false;
  const auto value_at = [&](Term count) { return digit(start + count * step); };
  const Term form = starts_before ? choose(is_zero(counter_), word.first, value_at(counter_)) : value_at(counter_);
  if (is_in_ring.is_true() || context_.rules_out(~is_in_ring, entered, Lemmas::Few)) {
    forms_[index] = form;
    next_forms_.emplace_back(word.next, value_at(counter_ + 1));
  } else if (!forms_[index] && is_in_ring.depends_on(on::iteration)) {
    // The outer loop may yet show that the word starts in the ring.
    forms_[index] =
        choose(is_in_ring, form, unknown(word.variable, Range::of_bits(word.width, word.width > 1), {counter_}));
  }
  return true;
}

} // namespace ferrule::proof
