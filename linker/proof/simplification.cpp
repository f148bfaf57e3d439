// Compilers compute a value before the branch that makes it matter, so a term has choices that are decided by the time
// it is used. They also peel `count % 4` iterations off a loop, and start the rest with a choice among four values:
//
//   m == 0 ? first : m == 1 ? first + step : m == 2 ? first + 2 * step : first + 3 * step
//
// Both hide that an index is linear. The first kind are removed, and the second becomes `first + m * step`.
#include "linker/proof/context.hpp"

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

/// Of those that one term's simplification looks into.
constexpr int max_choices = 48;

/// A test of data is seldom decided. And a size of the launch, such as `min(n, 16)`, has to look the same everywhere.
bool is_left_alone(const Launch& launch, Term choice) {
  bool is_in_facts = false;
  if (!choice.depends_on(on::thread | on::block | on::iteration))
    for_each_node(launch.facts, on::size, [&](Term node) { is_in_facts |= node == choice; });
  return is_in_facts || choice->operands[0].depends_on(on::input | on::memory | on::atomic);
}

class Simplifier {
public:
  explicit Simplifier(ProofContext& context) : context_(context) {}

  /// It needs no solver.
  Term operator()(Term term, Term given) {
    llvm::SmallPtrSet<const Node*, 16> seen;
    Substitution simpler;
    const auto visit = [&](const auto& self, Term inner) -> void {
      if (inner->kind == Kind::Application || context_.tables.of(inner) != nullptr || !seen.insert(inner.node()).second)
        return;
      if (inner->kind == Kind::Choice) return simpler.set(inner, choice(inner, given));
      for (const Term operand : inner->operands) self(self, operand);
    };
    visit(visit, term);
    return simpler(term);
  }

private:
  bool shows(Term goal, Term given) { return context_.shows(goal, given, ProofContext::Effort::Brief); }

  Term choice(Term term, Term given) {
    if (const Term known = results_.lookup({term.node(), given.node()})) return known;
    if (is_left_alone(context_.launch, term) || ++choices_ > max_choices) return term;
    const Term original = term->operands[0];
    const Term condition = (*this)(original, given);
    Term result;
    if (shows(condition, given))
      result = (*this)(term->operands[1], given);
    else if (shows(~condition, given))
      result = (*this)(term->operands[2], given);
    else if (condition->kind == Kind::Zero)
      result = interpolate(condition, (*this)(term->operands[1], given), (*this)(term->operands[2], given & ~condition),
                           given);
    else
      result = choose(condition, (*this)(term->operands[1], given), (*this)(term->operands[2], given));
    return results_[{term.node(), given.node()}] = result;
  }

  Term interpolate(Term condition, Term at_zero, Term elsewhere, Term given) {
    const Term tested = condition->operands[0];
    const Term difference = elsewhere - at_zero;
    if (cofactor(difference, Polynomial(tested).parts.back()) * tested == difference) return elsewhere;
    // The last link of such a chain. Without the links before it, nothing would be gained.
    if (!difference.depends_on(on::thread | on::block | on::iteration) && has_node(tested, Kind::Quotient))
      for (const Integer other : {1, -1})
        if (shows(within(tested * other, {0, 1}), given)) return at_zero + difference * tested * other;
    return choose(condition, at_zero, elsewhere);
  }

  ProofContext& context_;
  llvm::DenseMap<std::pair<const Node*, const Node*>, Term> results_;
  int choices_ = 0;
};

/// One of the term's own atoms that the solver decides, replaced by its side.
Term with_one_decided(ProofContext& context, Term term, Term given) {
  const Polynomial whole(term);
  for (const Monomial& part : whole.parts) {
    for (const Term atom : atoms_of(part.term)) {
      if (atom->kind != Kind::Choice || is_left_alone(context.launch, atom)) continue;
      const auto is_impossible = [&](Term formula) {
        return context.tables.of(formula) != nullptr ? context.tables.rules_out(formula & given)
                                                     : context.rules_out(formula, given, Lemmas::Few);
      };
      const bool is_first = is_impossible(~atom->operands[0]);
      if (!is_first && !is_impossible(atom->operands[0])) continue;
      Substitution side;
      side.set(atom, atom->operands[is_first ? 1 : 2]);
      return side(term);
    }
  }
  return term;
}

/// `c ? 0 : n` and `c ? 0 : -n` add up to a term without a choice.
Term without_cancelling_choices(Term term) {
  const Polynomial whole(term);
  for (const Monomial& part : whole.parts) {
    if (part.term->kind != Kind::Choice) continue;
    std::array<Term, 2> sides = {term, term};
    for (const auto& [other, factor] : whole.parts)
      if (other->kind == Kind::Choice && other->operands[0] == part.term->operands[0])
        for (const unsigned side : {0, 1}) sides[side] = sides[side] + (other->operands[side + 1] - other) * factor;
    if (sides[0] == sides[1]) return without_cancelling_choices(sides[0]);
  }
  return term;
}

} // namespace

Term ProofContext::simplified(Term term, Term given) {
  Simplifier simplify(*this);
  for (Term before; term != before;) {
    before = without_cancelling_choices(simplify(term, given));
    term = with_one_decided(*this, before, given);
  }
  return term;
}

} // namespace ferrule::proof
