// Counted loops, and the words in them that count conditionally:
//
//   for (k = 0; 64 * k < n; ++k)
//     if (thread == 0 && 64 * k + 128 < n) ++copies;
//
// With its wraps left out, the loop's test is a margin that falls by a fixed step, here n - 65 - 64 k. If the real test
// agrees with that in each iteration whose predecessor had a margin left, then by induction it agrees in all that are
// reached. That takes two questions and no search for invariants, and gives the last iteration in closed form.
//
// `copies` is a sum over the earlier iterations. Each test in it is such a margin too, so it cuts the iterations into
// two runs, and in the end each run adds its length times a constant: (thread == 0) * min(k, max(0, (n - 65) / 64)).
#include "linker/proof/recurrence.hpp"
#include "linker/proof/smt/machine.hpp"

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

/// Of one term of a sum.
constexpr unsigned max_cuts = 5;

/// `length` times a term, which stays linear where the term is made of flags.
Term scaled(Term term, Term length) {
  const Polynomial whole(term);
  Term total = length * whole.constant;
  for (const auto& [part, factor] : whole.parts)
    total = total + (part->kind == Kind::Choice ? choose(part->operands[0], scaled(part->operands[1], length),
                                                         scaled(part->operands[2], length))
                                                : part * length) *
                        factor;
  return total;
}

Term minimum(Term a, Term b) {
  return narrow(choose(at_most(a, b), a, b), Range{.high = std::min(a->range.high, b->range.high)});
}

Term maximum(Term a, Term b) {
  return narrow(choose(at_most(b, a), a, b), Range{.low = std::max(a->range.low, b->range.low)});
}

} // namespace

Term Recurrence::without_changing_wraps(Term term) const {
  Substitution plain;
  for_each_node(term, on::iteration, [&](Term node) {
    if (node->kind == Kind::Wrap && has_counter(node)) plain.set(node, terms_.constant(0));
  });
  return plain(term);
}

std::optional<Recurrence::Line> Recurrence::as_line(Term term) const {
  const Term slope = cofactor(term, {counter_, 1});
  const Term start = term - slope * counter_;
  if (slope.constant() == 0 || !is_invariant(slope) || !is_invariant(start)) return std::nullopt;
  return Line{start, slope};
}

std::optional<Recurrence::Line> Recurrence::margin_of(Term test) const {
  const bool is_negated = test->kind == Kind::Not;
  if (is_negated) test = test->operands[0];
  if (test->kind != Kind::NonNegative && (test->kind != Kind::Zero || !is_negated)) return std::nullopt;
  Term tested = without_changing_wraps(test->operands[0]);
  if (!as_line(tested) && mentioned_in(tested).empty() && !tests_changing_data(test) && has_counter(tested))
    tested = context_.simplified(tested, without_changing_wraps(is_negated ? ~test : test));
  const std::optional<Line> line = as_line(tested);
  if (!line) return std::nullopt;
  const bool rises =
      (Polynomial(line->slope).parts.empty() ? line->slope->number : Polynomial(line->slope).parts[0].factor) > 0;
  if (test->kind == Kind::NonNegative && rises != is_negated) return std::nullopt;
  if (rises) return Line{-line->start - 1, -line->slope};
  return Line{test->kind == Kind::Zero ? line->start - 1 : line->start, line->slope};
}

Recurrence::Count Recurrence::count_iterations(Term entered, Range counts) {
  const Term repeats = closed(repeats_);
  const Count uncounted{terms_.truth(true), terms_.truth(true)};
  llvm::SmallVector<Line, 1> margins;
  Term goes_on = terms_.truth(true);
  for (const Term test : conjuncts(repeats)) {
    const std::optional<Line> margin = margin_of(test);
    if (!margin) continue;
    margins.push_back(*margin);
    goes_on &= non_negative(margin->start + margin->slope * counter_);
  }
  if (margins.empty()) return uncounted;
  // Most loops are entered through a test of their own, so that the first iteration is no exception.
  Term is_reached = at(goes_on, counter_ - 1);
  const Term before_first = at(goes_on, terms_.constant(-1));
  const bool is_tested_first = before_first.is_true() || context_.rules_out(~before_first, entered, Lemmas::Few);
  if (!is_tested_first) is_reached |= is_zero(counter_);
  const auto is_impossible = [&](Term formula, Term given) {
    const Term known = is_reached & within(counter_, counts);
    return context_.shows(~formula, entered & given & known) ||
           context_.rules_out(formula & known, entered & given, Lemmas::Few);
  };
  if (!is_impossible(~goes_on, repeats)) return uncounted;
  Count count{is_reached, goes_on};
  // The test at the top of a loop is to be read without a wrap, which is hard to see from a disjunction.
  for (const Term test : conjuncts(repeats)) {
    if (is_tested_first || !margin_of(test)) continue;
    const Term fits = without_wraps((test->kind == Kind::Not ? test->operands[0] : test)->operands[0]).second;
    if (is_impossible(~fits, terms_.truth(true))) count.is_reached &= fits;
  }
  Term falls = terms_.truth(true);
  for (const Line& margin : margins) falls &= non_negative(-margin.slope - 1);
  if (!is_impossible(goes_on, closed(exits_)) || !is_impossible(~falls, terms_.truth(true))) return count;

  for (const auto& [start, slope] : margins) {
    Term last;
    if (const auto step = slope.constant()) {
      last = quotient(start, -*step) + 1;
      if (!is_tested_first) last = maximum(last, terms_.constant(0));
    } else {
      // A division would cost the solver more than it tells. This is enough for equal loops to run equally often.
      const Symbol*& symbol = context_.symbols[{nullptr, "last iteration"}];
      if (symbol == nullptr) symbol = &terms_.declare({"", counter_->range, on::unmodelled});
      last = terms_.apply(*symbol, {start, slope});
    }
    count.last = count.last ? minimum(count.last, last) : last;
  }
  return count;
}

Term Recurrence::sum_over(Term term, Term from, Term to, unsigned cuts) const {
  if (is_invariant(term)) return scaled(term, to - from);
  if (term->kind == Kind::Sum) {
    Term total = (to - from) * term->number;
    for (const auto& [part, factor] : llvm::zip(term->operands, term->factors)) {
      const Term more = sum_over(part, from, to, cuts);
      if (!more) return {};
      total = total + more * factor;
    }
    return total;
  }
  Term test;
  std::optional<Line> line;
  for_each_node(term, on::iteration, [&](Term node) {
    if (test || (node->kind != Kind::NonNegative && node->kind != Kind::Zero)) return;
    line = as_line(node->operands[0]);
    if (line && line->slope.constant()) test = node;
  });
  if (!test || !line || cuts == max_cuts) return {};

  // The test holds from `low` to before `high`.
  const Integer slope = line->slope.constant().value_or(1);
  const auto clamped = [&](Term place) { return minimum(to, maximum(place, from)); };
  const Term start = slope > 0 ? line->start : -line->start;
  const Term reaches_zero = clamped(-quotient(start, slope > 0 ? slope : -slope));
  const Term passes_zero = clamped(quotient(-start, slope > 0 ? slope : -slope) + 1);
  const Term low = test->kind == Kind::Zero || slope > 0 ? reaches_zero : from;
  const Term high = test->kind == Kind::Zero || slope < 0 ? passes_zero : to;
  Term total = terms_.constant(0);
  for (const auto& [first, end, holds] : {std::tuple(from, low, false), {low, high, true}, {high, to, false}}) {
    if (first == end) continue;
    Substitution decided;
    decided.set(test, terms_.truth(holds));
    const Term more = sum_over(decided(term), first, end, cuts + 1);
    if (!more) return {};
    total = total + more;
  }
  return total;
}

void Recurrence::solve_sums(Term known) {
  for (auto&& [word, form] : llvm::zip(carried_, forms_)) {
    if (form || word.kind != LoopCarried::Kind::Index || word.width == 1) continue;
    Term step = reduce(closed(word.next) - word.variable, word.width);
    if (!mentioned_in(step).empty() || !has_node(step, Kind::Choice)) continue;
    const Term zero = terms_.constant(0);
    if (!sum_over(without_changing_wraps(step), zero, counter_)) continue;
    step = context_.simplified(step, known);
    const Term plain = without_changing_wraps(step);
    if (plain != step && !context_.rules_out(~equal(plain, step), known, Lemmas::Few)) continue;
    if (const Term total = sum_over(plain, zero, counter_)) form = word.first + total;
  }
}

} // namespace ferrule::proof
