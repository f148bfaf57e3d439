// Indices are not linear: `row * columns + column < rows * columns`. But they are linear in each size. Written as
// `(row - rows) * columns + column < 0`, the comparison shows the row, and follows linearly from a fact that holds for
// any two numbers: if `row - rows <= -1` and `columns >= 0`, their product is at most `-columns`.
//
// So each comparison is split by each size in it, and such facts are stated about the cofactors. They are all
// tautologies: a poor choice can lose a proof, but never make a wrong one.
#include "linker/proof/smt/solver.hpp"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>

#include <set>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

constexpr std::size_t max_lemmas = 1200;
/// Of the cofactors of one size, only so many are compared with each other.
constexpr std::size_t max_compared = 14;

/// The ranges of terms are partly consequences of these very definitions, so no range may be used to shorten one.
Term plainly_non_negative(Term a) {
  return a.constant() ? non_negative(a) : a->pool->intern({.kind = Kind::NonNegative, .operands = {a}});
}

Term plain_sum(Term a, Term b, Integer factor, Integer constant = 0) {
  Polynomial total(a);
  const Polynomial other(b);
  total.constant += other.constant * factor + constant;
  for (const Monomial& part : other.parts) total.parts.push_back({part.term, part.factor * factor});
  return a->pool->sum(std::move(total));
}

class Instantiator {
public:
  std::vector<Term> run(Term formula, Lemmas extent) {
    visit(formula);
    drain();
    for (const auto& [size, all] : decltype(cofactors_)(cofactors_)) {
      const auto rows = all.getArrayRef().take_front(max_compared);
      for (std::size_t first = 0; first < rows.size(); ++first)
        for (const Node* second : rows.take_front(first))
          if (extent == Lemmas::Many || bounds_quotient(rows[first], second) || bounds_quotient(second, rows[first]))
            relate(Term(rows[first]) - Term(second), Term(size));
    }
    drain();
    return std::move(lemmas_);
  }

private:
  /// As `rows` does for `index / columns`.
  static bool bounds_quotient(const Node* bound, const Node* row) {
    return row->kind == Kind::Division && bound->sources == on::size;
  }

  void visit(Term term) {
    if (term.constant() || !seen_.insert(term.node()).second) return;
    if (term->kind == Kind::Application && !term->symbol->is_function) return;
    if (term->kind == Kind::NonNegative || term->kind == Kind::Zero) pending_.push_back(term->operands[0]);
    if (term->kind == Kind::Choice) pending_.insert(pending_.end(), {term->operands[1], term->operands[2]});
    if (term->kind == Kind::Product) pending_.push_back(term);
    for (const Term operand : term->operands) visit(operand);
    if (const Term definition = definition_of(term)) visit(definition);
  }

  void drain() {
    for (; next_ < pending_.size() && lemmas_.size() < max_lemmas; ++next_) {
      const Term compared = pending_[next_];
      llvm::SmallSetVector<const Node*, 4> sizes;
      const Polynomial whole(compared);
      for (const Monomial& part : whole.parts) {
        if (part.term->kind != Kind::Product) continue;
        const auto is_size = [](Term atom) { return !atom.depends_on(on::thread | on::block | on::iteration); };
        const bool has_size = llvm::any_of(part.term->operands, is_size);
        for (const Term atom : part.term->operands)
          if (!has_size || is_size(atom)) sizes.insert(atom.node());
      }
      for (const Node* size : sizes) relate(cofactor(compared, {Term(size), 1}), Term(size));
    }
  }

  /// Says on which side of `size` times a few constants `row * size` lies.
  void relate(Term row, Term size) {
    Polynomial whole(row);
    if (whole.parts.empty() || lemmas_.size() >= max_lemmas) return;
    const Integer factor = whole.parts.front().factor < 0 ? -whole.common_factor() : whole.common_factor();
    const Integer root = floor_divide(-std::exchange(whole.constant, 0), factor);
    for (Monomial& part : whole.parts) part.factor /= factor;
    row = row->pool->sum(std::move(whole));
    cofactors_[size.node()].insert(row.node());
    for (const Integer mark : {Integer{-1}, Integer{0}, Integer{1}, root - 1, root, root + 1}) {
      if (!stated_.emplace(row->id, size->id, mark).second) continue;
      const Term distance = row - mark;
      const Term product = distance * size;
      for (const Integer side : {1, -1}) {
        add(implies(non_negative(distance * side) & non_negative(size), plainly_non_negative(product * side)));
        if (size->range.low < 0 && mark == 0)
          add(implies(non_negative(distance * side) & non_negative(-size), plainly_non_negative(product * -side)));
      }
      if (mark != 0) continue;
      add(implies(is_zero(size), plainly_non_negative(product) & plainly_non_negative(-product)));
      add(implies(non_negative(row) & non_negative(size - 1), plainly_non_negative(product - row)));
      pending_.push_back(row);
    }
  }

  void add(Term lemma) {
    if (!lemma.is_true()) lemmas_.push_back(lemma);
  }

  llvm::DenseSet<const Node*> seen_;
  std::vector<Term> pending_;
  std::size_t next_ = 0;
  llvm::MapVector<const Node*, llvm::SetVector<const Node*>> cofactors_;
  std::set<std::tuple<unsigned, unsigned, Integer>> stated_;
  std::vector<Term> lemmas_;
};

} // namespace

Term definition_of(Term atom) {
  const auto& operands = atom->operands;
  const Term zero = atom->pool->constant(0);
  switch (atom->kind) {
  case Kind::Quotient:
  case Kind::Wrap: {
    const Term rest = plain_sum(operands[0], atom, -atom->number);
    return plainly_non_negative(rest) & plainly_non_negative(plain_sum(zero, rest, -1, atom->number - 1));
  }
  case Kind::Division: {
    Term all = atom->pool->truth(true);
    for (const Integer sign : {1, -1}) {
      const Term rest = (operands[0] - atom * operands[1]) * sign;
      all &= implies(non_negative(operands[0] * sign) & non_negative(operands[1] - 1),
                     plainly_non_negative(rest) & plainly_non_negative(operands[1] - rest - 1) &
                         plainly_non_negative(atom * sign) & plainly_non_negative((operands[0] - atom) * sign));
    }
    return all;
  }
  case Kind::BitAnd: {
    // Enough to bound a masked index, and to tell the sign of an `or`.
    const Term either = operands[0] + operands[1] - atom;
    const Integer sign = atom->number / 2;
    const Term first = non_negative(operands[0] - sign);
    const Term second = non_negative(operands[1] - sign);
    return at_most(atom, operands[0]) & at_most(atom, operands[1]) &
           plainly_non_negative(-either + (atom->number - 1)) & implies(first & second, non_negative(atom - sign)) &
           (first | second | plainly_non_negative(-either + (sign - 1)));
  }
  default: return {};
  }
}

std::vector<Term> product_lemmas(Term formula, Lemmas extent) { return Instantiator().run(formula, extent); }

} // namespace ferrule::proof
