// Closed forms and invariants for a loop, so that one symbolic iteration k can stand for all.
//
//   for (int i = t; i < n; i += 256) y[i] = 0;
//
// A word that grows by the same amount in each iteration is `first + k * step`, exactly, wraps and all: here i is
// t + 256 k, modulo 2^32. A word that does not is an unknown function of k.
//
// That iteration k is reached means that the loop's condition held in all before it, which takes a quantifier to say.
// So it is said of the first and of the previous one only. That is too little here: with k = 2^23, i has wrapped to a
// negative number, which is less than n as well. What is missing is an invariant, that t + 256 k fits in 32 bits.
//
// Invariants are guessed and then filtered, as Houdini does it. The candidates are that the condition's arithmetic has
// not yet overflowed, that a count has not run past its end, and that an unknown index keeps its sign and its
// direction. Those that fail in the first iteration are dropped. Then those that one iteration does not preserve, given
// all the others, are dropped until the rest support each other. Above, the invariant survives if the contract keeps n
// below 2^31 - 256. Otherwise it is dropped, and the overflow is real.
#include "linker/proof/recurrence.hpp"

#include "linker/proof/smt/machine.hpp"

namespace ferrule::proof {
namespace {

constexpr unsigned max_unrolled = 64;
/// Iterations up to this many are better than a counter, whatever the loop does.
constexpr unsigned always_unrolled = 2;
/// Times that are handed from word to word, as those of commits are, are followed back so many iterations.
constexpr unsigned max_looks_back = 4;
constexpr std::size_t max_candidates = 48;

} // namespace

Recurrence::Recurrence(ProofContext& context, Term counter, std::vector<LoopCarried> carried, Term repeats, Term exits)
    : context_(context), terms_(context.terms), counter_(counter), carried_(std::move(carried)), repeats_(repeats),
      exits_(exits), forms_(carried_.size()) {
  for (const LoopCarried& word : carried_) needs_.push_back(mentioned_in(word.next));
  solve();
}

Recurrence::Set Recurrence::mentioned_in(Term term) const {
  Set found;
  for_each_node(term, on::iteration, [&](Term node) {
    if (!node->is_variable()) return;
    const auto same = std::ranges::find(carried_, node, &LoopCarried::variable);
    if (same != carried_.end()) found.insert(same - carried_.begin());
  });
  return found;
}

bool Recurrence::has_counter(Term term) const {
  bool is_found = false;
  for_each_node(term, on::iteration, [&](Term node) { is_found |= node == counter_; });
  return is_found;
}

bool Recurrence::is_invariant(Term term) const { return !has_counter(term) && mentioned_in(term).empty(); }

/// A bound that was loaded before the loop, as from an array of offsets, is as good as a size.
bool Recurrence::tests_changing_data(Term test) const {
  constexpr Sources data = on::input | on::memory | on::atomic;
  bool is_found = false;
  for_each_node(test, data, [&](Term node) {
    is_found |= node->symbol != nullptr && (node->symbol->sources & data) != 0 && !is_invariant(node);
  });
  return is_found;
}

Term Recurrence::closed(Term term) const {
  Substitution forms;
  for (const auto& [word, form] : llvm::zip(carried_, forms_))
    if (form) forms.set(word.variable, form);
  return forms(term);
}

Term Recurrence::at(Term term, Term count) const {
  Substitution counter;
  counter.set(counter_, count);
  return counter(term);
}

void Recurrence::solve() {
  const Term zero = terms_.constant(0);
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (auto&& [index, word, form] : llvm::enumerate(carried_, forms_)) {
      const auto is_open = [&](std::size_t other) { return other != index && !forms_[other]; };
      if (form || (word.kind == LoopCarried::Kind::Data && word.next != word.variable)) continue;
      if (llvm::any_of(needs_[index], is_open)) {
        has_grown |= solve_alternating(index);
        continue;
      }
      const Term next = closed(word.next);
      const Term step = word.width > 1 ? reduce(next - word.variable, word.width) : next - word.variable;
      if (is_invariant(step) && (step == zero || (word.kind == LoopCarried::Kind::Index && word.width > 1))) {
        form = step == zero ? word.first : word.first + counter_ * step;
      } else if (!needs_[index].contains(index)) {
        const Term previous = at(next, counter_ - 1);
        const Term slope = at(next, terms_.constant(1)) - at(next, zero);
        const bool is_affine = word.kind == LoopCarried::Kind::Index && next == at(next, zero) + counter_ * slope;
        form = is_affine && at(next, zero) - slope == word.first ? word.first + counter_ * slope
                                                                 : choose(is_zero(counter_), word.first, previous);
      } else {
        solve_alternating(index);
      }
      has_grown |= static_cast<bool>(form);
    }
  }
}

/// Two buffers, or a flag, that take turns.
bool Recurrence::solve_alternating(std::size_t index) {
  Set group;
  group.insert(index);
  for (std::size_t next = 0; next < group.size() && group.size() <= 4; ++next) group.insert_range(needs_[group[next]]);
  if (carried_[index].kind != LoopCarried::Kind::Index || group.size() > 4) return false;
  Substitution first;
  Substitution second;
  for (const std::size_t member : group) first.set(carried_[member].variable, carried_[member].first);
  for (const std::size_t member : group) second.set(carried_[member].variable, first(carried_[member].next));
  const auto returns = [&](std::size_t member) {
    const LoopCarried& word = carried_[member];
    return !has_counter(word.next) && second(word.next) == word.first;
  };
  if (!llvm::all_of(group, returns)) return false;
  forms_[index] = choose(is_zero(remainder(counter_, 2)), carried_[index].first, first(carried_[index].next));
  return true;
}

std::optional<unsigned> Recurrence::unrolled_length() {
  // Those that stay constants, such as a distance that is halved.
  Lanes values;
  for (const auto& [word, form] : llvm::zip(carried_, forms_))
    values.push_back(!form && word.kind == LoopCarried::Kind::Index && word.first.constant() ? word.first : Term());
  bool has_constants = false;
  const Term repeats = closed(repeats_);
  for (unsigned count = 0; count < max_unrolled; ++count) {
    Substitution now;
    now.set(counter_, terms_.constant(count));
    for (const auto& [word, value] : llvm::zip(carried_, values))
      if (value) now.set(word.variable, value);
    has_constants = llvm::any_of(values, [](Term value) { return static_cast<bool>(value); });
    if (now(repeats).is_false())
      return has_constants || count < always_unrolled ? std::optional(count + 1) : std::nullopt;
    if (!has_constants && count >= always_unrolled) break;
    for (auto&& [word, value] : llvm::zip(carried_, values)) {
      if (value) value = now(closed(word.next));
      if (value && !value.constant()) value = {};
    }
  }
  return std::nullopt;
}

Term Recurrence::unknown(llvm::ArrayRef<Term> inputs, Range range, Lanes arguments) const {
  Set group;
  for (const Term input : inputs) group.insert_range(mentioned_in(input));
  llvm::SmallVector<Term> all(inputs);
  for (std::size_t next = 0; next < group.size(); ++next) {
    group.insert_range(needs_[group[next]]);
    all.append({carried_[group[next]].first, carried_[group[next]].next});
  }
  Symbol symbol{"", range, on::unmodelled};
  for_each_node(all, on::anything, [&](Term node) {
    if (node->kind != Node::Kind::Application) return;
    if (!node->is_variable()) symbol.sources |= node->symbol->sources;
    const bool is_ours =
        node == counter_ || llvm::is_contained(llvm::map_range(carried_, std::mem_fn(&LoopCarried::variable)), node);
    if (!node->is_variable() || is_ours) return;
    if (node.depends_on(on::thread | on::block | on::iteration))
      arguments.push_back(node);
    else
      symbol.sources |= node->sources & on::free_value;
    symbol.is_function &= node != context_.launch.identity;
  });
  return terms_.apply(terms_.declare(std::move(symbol)), arguments);
}

Recurrence::Iteration Recurrence::any_iteration(Term entered, Invariants invariants) {
  solve_rings(entered);
  // What an iteration hands on matters only if there is another, which often decides `left > 0 ? left - 1 : left`.
  for (auto&& [word, form, needs] : llvm::zip(carried_, forms_, needs_)) {
    if (form || word.kind != LoopCarried::Kind::Index || word.width == 1) continue;
    word.next = context_.simplified(word.next, entered & repeats_);
    needs = mentioned_in(word.next);
  }
  solve();
  const Term repeats = closed(repeats_);
  Range counts = counter_->range;
  bool is_exact = true;
  for (Integer count = 0; count < power_of_two(32);
       count = count < (is_exact ? max_unrolled : 8) ? count + 1 : 2 * count) {
    const Term goes_on = at(repeats, terms_.constant(count));
    is_exact &= count <= max_unrolled && (goes_on.is_true() || goes_on.is_false());
    if (!goes_on.is_false()) continue;
    counts.high = count;
    break;
  }
  is_exact &= counts.high <= max_unrolled;
  const Count count =
      is_exact ? Count{terms_.truth(true), non_negative(-counter_ + (counts.high - 1)), terms_.constant(counts.high)}
               : count_iterations(entered, counts);
  if (count.last) counts.high = std::clamp<Integer>(count.last->range.high, 0, counts.high);
  solve_sums(entered & count.is_reached & count.goes_on & within(counter_, counts));
  solve();

  const std::vector<Term> solved = forms_;
  for (auto&& [index, word, form] : llvm::enumerate(carried_, forms_)) {
    if (form) continue;
    const bool is_word = word.kind != LoopCarried::Kind::Interval && word.width <= 64;
    form = unknown(word.variable, is_word ? Range::of_bits(word.width, word.width > 1) : Range(), {counter_});
    if (word.kind == LoopCarried::Kind::Index && word.width > 1 && word.width <= 64) guessed_.push_back(index);
  }
  Term is_reached = count.is_reached;
  if (!is_exact && (!count.last || !guessed_.empty())) {
    if (invariants == Invariants::Wanted)
      is_reached &= find_invariant(entered, is_reached & follows() & within(counter_, counts));
    is_reached &= follows();
  }
  Iteration result{terms_.variable("", counts, on::iteration)};
  result.is_reached = at(is_reached, result.counter);
  result.is_counted = static_cast<bool>(count.last);
  result.last = count.last ? count.last : unknown(repeats_, counts, {});
  for (const auto& [next, form] : next_forms_)
    result.next_values[next.node()] = narrow(at(form, result.counter), form->range);
  const auto is_open_time = [&](std::size_t index) {
    return carried_[index].kind == LoopCarried::Kind::Interval && !solved[index];
  };
  const bool has_shifts = llvm::any_of(llvm::seq(carried_.size()), [&](std::size_t index) {
    return is_open_time(index) &&
           llvm::any_of(needs_[index], [&](std::size_t other) { return other != index && is_open_time(other); });
  });
  const unsigned looks_back = has_shifts ? max_looks_back : 1;
  // The time of the last barrier is known wherever a recent iteration has passed one, and so is that of a commit.
  for (unsigned depth = 0; depth < looks_back; ++depth) {
    std::vector<Term> earlier = forms_;
    for (auto&& [word, form, exact] : llvm::zip(carried_, earlier, solved))
      if (word.kind == LoopCarried::Kind::Interval && !exact)
        form = choose(is_zero(counter_), word.first, at(closed(word.next), counter_ - 1));
    forms_ = std::move(earlier);
  }
  for (const auto& [word, value] : llvm::zip(carried_, forms_)) {
    const Term bounded = narrow(at(value, result.counter), value->range);
    result.values.push_back(word.kind == LoopCarried::Kind::Index && word.width > 1 && word.width <= 64
                                ? reduce(bounded, word.width)
                                : bounded);
  }
  return result;
}

Term Recurrence::follows() const {
  Term starts = is_zero(counter_);
  Term goes_on = ~starts & at(closed(repeats_), terms_.constant(0)) & at(closed(repeats_), counter_ - 1);
  for (const std::size_t index : guessed_) {
    const LoopCarried& word = carried_[index];
    starts &= equal(forms_[index], as_signed(word.first, word.width));
    goes_on &= equal(forms_[index], as_signed(at(closed(word.next), counter_ - 1), word.width));
  }
  return starts | goes_on;
}

std::vector<Term> Recurrence::likely_forms() const {
  std::vector<LoopCarried> simpler = carried_;
  Substitution sides;
  for (const std::size_t index : guessed_) {
    for_each_node(carried_[index].next, on::iteration, [&](Term node) {
      if (node->kind != Node::Kind::Choice || node->operands[0].depends_on(on::input | on::memory | on::atomic)) return;
      for (const unsigned side : {1, 2})
        if (node->operands[side].constant() == 0) sides.set(node, sides(node->operands[3 - side]));
    });
  }
  for (LoopCarried& word : simpler)
    word.next = word.kind == LoopCarried::Kind::Index ? without_wraps(sides(word.next)).first : word.next;
  return Recurrence(context_, counter_, std::move(simpler), repeats_, exits_).forms_;
}

/// In terms of the counter, and of the variables of the guessed words.
std::vector<Term> Recurrence::candidates() const {
  Substitution forms;
  for (const auto& [index, word, form] : llvm::enumerate(carried_, forms_))
    if (!llvm::is_contained(guessed_, index)) forms.set(word.variable, form);
  std::vector<Term> found;
  const auto add = [&](Term candidate) {
    if (!candidate.is_true() && !candidate.is_false() && !llvm::is_contained(found, candidate))
      found.push_back(candidate);
  };
  const auto add_now_and_before = [&](Term candidate) {
    add(candidate);
    if (mentioned_in(candidate).empty()) add(is_zero(counter_) | at(candidate, counter_ - 1));
  };
  llvm::SmallSetVector<const Node*, 4> sizes;
  for_each_node(forms(repeats_), on::iteration | on::size, [&](Term node) {
    if (node->is_variable() && node.depends_on(on::size)) sizes.insert(node.node());
    const bool is_test = node->kind == Node::Kind::Zero || node->kind == Node::Kind::NonNegative;
    if (!is_test || is_invariant(node) || tests_changing_data(node)) return;
    const auto [plain, fits] = without_wraps(node->operands[0]);
    for (const Term side : conjuncts(fits))
      if (!is_invariant(side)) add_now_and_before(side);
    if (node->kind != Node::Kind::Zero) return;
    add_now_and_before(non_negative(plain));
    add_now_and_before(non_negative(-plain));
  });
  for (const std::size_t index : guessed_) {
    const LoopCarried& word = carried_[index];
    const Term first = as_signed(word.first, word.width);
    for (const Term candidate :
         {non_negative(word.variable), at_most(first, word.variable), at_most(word.variable, first)})
      add(candidate);
    for (const Node* size : sizes) add(less(word.variable, Term(size)));
    for (const std::size_t other : guessed_)
      if (guessed_.size() <= 4 && carried_[other].width == word.width)
        add(at_most(word.variable, carried_[other].variable));
  }
  found.resize(std::min(found.size(), max_candidates));
  return found;
}

Term Recurrence::find_invariant(Term entered, Term is_reached) {
  Substitution start;
  Substitution step;
  start.set(counter_, terms_.constant(0));
  step.set(counter_, counter_ + 1);
  for (const std::size_t index : guessed_) {
    const LoopCarried& word = carried_[index];
    start.set(word.variable, as_signed(word.first, word.width));
    step.set(word.variable, as_signed(closed(word.next), word.width));
  }
  const auto keep_inductive = [&](std::vector<Term> left) {
    const auto drop_failing = [&](Substitution& move, Term known) {
      if (context_.rules_out(known & ~move(conjunction(terms_, left)), entered, Lemmas::Few)) return false;
      return std::erase_if(left,
                           [&](Term candidate) { return !context_.rules_out(known & ~move(candidate), entered); }) != 0;
    };
    drop_failing(start, terms_.truth(true));
    // No loop gets to the end of the counter's range.
    const Term repeats = is_reached & closed(repeats_) & non_negative(-counter_ + (counter_->range.high - 1));
    while (drop_failing(step, repeats & closed(conjunction(terms_, left)))) {
    }
    return left;
  };
  const std::vector<Term> likely = guessed_.empty() ? forms_ : likely_forms();
  const auto has_likely_form = [&](std::size_t index) { return equal(carried_[index].variable, likely[index]); };
  std::vector<Term> left = candidates();
  if (llvm::any_of(guessed_, [&](std::size_t index) { return static_cast<bool>(likely[index]); })) {
    // With a form, a word needs no other invariant.
    std::erase_if(left, [&](Term candidate) {
      return llvm::any_of(mentioned_in(candidate), [&](std::size_t index) { return static_cast<bool>(likely[index]); });
    });
    for (const std::size_t index : guessed_)
      if (likely[index]) left.push_back(has_likely_form(index));
  }
  left = keep_inductive(std::move(left));
  if (llvm::any_of(guessed_, [&](std::size_t index) {
        return likely[index] && !llvm::is_contained(left, has_likely_form(index));
      })) {
    llvm::append_range(left, candidates());
    left = keep_inductive(std::move(left));
  }
  std::erase_if(guessed_, [&](std::size_t index) {
    if (!likely[index] || !llvm::is_contained(left, has_likely_form(index))) return false;
    forms_[index] = likely[index];
    left.push_back(within(likely[index], Range::of_bits(carried_[index].width, true)));
    return true;
  });
  return closed(conjunction(terms_, left));
}

} // namespace ferrule::proof
