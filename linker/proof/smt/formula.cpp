// The normal form of formulas. A formula and its negation share a node, so a branch's two sides are seen to rejoin.
#include "linker/proof/smt/term.hpp"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

bool comes_before(Term a, Term b) { return a->id < b->id; }

/// A test of a choice between two constants is a test of its condition.
template <class Test> Term test_flag(const Polynomial& whole, Test test) {
  if (whole.parts.size() != 1) return {};
  const auto& [flag, factor] = whole.parts.front();
  if (!is_flag(flag)) return {};
  const Term first = test(flag->operands[1] * factor + whole.constant);
  if (first == test(flag->operands[2] * factor + whole.constant)) return first;
  return first.is_true() ? flag->operands[0] : ~flag->operands[0];
}

Term divided(Terms& terms, Polynomial whole, Integer divisor) {
  whole.constant = floor_divide(whole.constant, divisor);
  for (Monomial& part : whole.parts) part.factor /= divisor;
  return terms.sum(std::move(whole));
}

} // namespace

Term non_negative(Term a) {
  Terms& terms = *a->pool;
  if (a->range.low >= 0 || a->range.high < 0) return terms.truth(a->range.low >= 0);
  const Polynomial whole(a);
  if (const Term decided = test_flag(whole, non_negative)) return decided;
  if (whole.parts.front().factor < 0) return ~non_negative(-a - 1);
  return terms.intern({.kind = Kind::NonNegative, .operands = {divided(terms, whole, whole.common_factor())}});
}

Term is_zero(Term a) {
  Terms& terms = *a->pool;
  if (a.constant()) return terms.truth(a.constant() == 0);
  const Polynomial whole(a);
  const Integer factor = whole.common_factor();
  if (a->range.low > 0 || a->range.high < 0 || whole.constant % factor != 0 || !a->bits.One.isZero())
    return terms.truth(false);
  if (const Term decided = test_flag(whole, is_zero)) return decided;
  // A masked copy has `mask ? bytes : 0` of them.
  if (const Term choice = whole.parts.front().term;
      whole.parts.size() == 1 && whole.constant == 0 && choice->kind == Kind::Choice)
    for (const unsigned side : {1, 2})
      if (choice->operands[3 - side].constant() == 0 && choice->operands[side]->kind == Kind::Choice)
        return implies(side == 1 ? choice->operands[0] : ~choice->operands[0], is_zero(choice->operands[side]));
  // In `1024 * row + column`, with a column too small to carry, each is zero by itself. A solver is slow to see that.
  for (const Monomial& part : whole.parts) {
    const Integer step = part.factor < 0 ? -part.factor : part.factor;
    Polynomial rest = whole;
    llvm::erase_if(rest.parts, [&](const Monomial& other) { return other.factor % step == 0; });
    if (rest.parts.empty() || part.term->kind == Kind::Wrap || part.term->kind == Kind::Quotient) continue;
    rest.constant %= step;
    const Term low = terms.sum(std::move(rest));
    if (low->range.lies_in({1 - step, step - 1})) return is_zero(low) & is_zero(a - low);
  }
  return terms.intern(
      {.kind = Kind::Zero, .operands = {divided(terms, whole, whole.parts.front().factor < 0 ? -factor : factor)}});
}

Term within(Term a, Range range) { return non_negative(a - range.low) & non_negative(-a + range.high); }

Term operator~(Term formula) {
  return formula->kind == Kind::Not ? formula->operands[0]
                                    : formula->pool->intern({.kind = Kind::Not, .operands = {formula}});
}

llvm::SmallVector<Term> conjuncts(Term formula) {
  if (formula->kind != Kind::And) return {formula};
  return {formula->operands.begin(), formula->operands.end()};
}

Term conjunction(Terms& terms, llvm::ArrayRef<Term> formulas) {
  llvm::SmallVector<Term, 2> parts;
  for (const Term formula : formulas) parts.append(conjuncts(formula));
  llvm::sort(parts, comes_before);
  parts.erase(llvm::unique(parts), parts.end());
  const auto has = [&](Term part) { return std::ranges::binary_search(parts, part, comes_before); };
  for (const Term part : parts)
    if (part->kind == Kind::Not && llvm::all_of(conjuncts(part->operands[0]), has)) return terms.truth(false);
  return parts.size() == 1 ? parts.front() : terms.intern({.kind = Kind::And, .operands = std::move(parts)});
}

Term operator&(Term a, Term b) { return conjunction(*a->pool, {a, b}); }

Term operator|(Term a, Term b) {
  const Term both = common_part(a, b);
  return both & ~(~beyond(a, both) & ~beyond(b, both));
}

Term common_part(Term a, Term b) {
  llvm::SmallVector<Term> both;
  std::ranges::set_intersection(conjuncts(a), conjuncts(b), std::back_inserter(both), comes_before);
  return conjunction(*a->pool, both);
}

Term beyond(Term formula, Term known) {
  llvm::SmallVector<Term> rest;
  std::ranges::set_difference(conjuncts(formula), conjuncts(known), std::back_inserter(rest), comes_before);
  return conjunction(*formula->pool, rest);
}

Term as_number(Term formula) { return choose(formula, formula->pool->constant(1), formula->pool->constant(0)); }

} // namespace ferrule::proof
