// Walking over terms, and rebuilding them.
#include "linker/proof/smt/machine.hpp"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/STLExtras.h>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

Term rebuild(const Node& node, llvm::ArrayRef<Term> operands) {
  Terms& terms = *node.pool;
  Term result = terms.constant(node.kind == Kind::Product ? 1 : node.number);
  switch (node.kind) {
  case Kind::Sum:
    for (const auto& [part, factor] : llvm::zip(operands, node.factors)) result = result + part * factor;
    return result;
  case Kind::Product:
    for (const Term atom : operands) result = result * atom;
    return result;
  case Kind::Application: return terms.apply(*node.symbol, operands);
  case Kind::Quotient: return quotient(operands[0], node.number);
  case Kind::Wrap: return wraps(operands[0], node.number);
  case Kind::Division: return divide(operands[0], operands[1]);
  case Kind::BitAnd: {
    const unsigned width = llvm::bit_width(static_cast<std::uint64_t>(node.number - 1));
    return as_unsigned(bit_and(operands[0], operands[1], width), width);
  }
  case Kind::Choice: return choose(operands[0], operands[1], operands[2]);
  case Kind::NonNegative: return non_negative(operands[0]);
  case Kind::Zero: return is_zero(operands[0]);
  case Kind::Not: return ~operands[0];
  case Kind::And: break;
  }
  return conjunction(terms, operands);
}

} // namespace

void Substitution::set(Term from, Term to) {
  if (from == to || from.constant()) return;
  results_[from.node()] = to;
  sources_ |= from->sources;
}

Term Substitution::operator()(Term term) {
  if (!term.depends_on(sources_)) return term;
  if (const Term known = results_.lookup(term.node())) return known;
  llvm::SmallVector<Term, 2> operands;
  for (const Term operand : term->operands) operands.push_back((*this)(operand));
  const Term result = operands == term->operands ? term : rebuild(*term.node(), operands);
  return results_[term.node()] = result;
}

void for_each_node(llvm::ArrayRef<Term> roots, Sources sources, llvm::function_ref<void(Term)> visit) {
  llvm::DenseSet<const Node*> seen;
  const auto walk = [&](const auto& self, Term term) -> void {
    if (!term.depends_on(sources) || !seen.insert(term.node()).second) return;
    for (const Term operand : term->operands) self(self, operand);
    visit(term);
  };
  for (const Term root : roots) walk(walk, root);
}

llvm::SmallVector<Term> wraps_in(Term term) {
  // Those inside an atom that stays could as well be meant, as in a hash.
  llvm::SmallVector<Term> found;
  const auto search = [&](const auto& self, Term inner) -> void {
    if (inner->kind == Kind::Wrap && !llvm::is_contained(found, inner)) found.push_back(inner);
    if (llvm::is_contained({Kind::Sum, Kind::Product, Kind::Wrap, Kind::Division}, inner->kind))
      for (const Term operand : inner->operands) self(self, operand);
  };
  search(search, term);
  return found;
}

std::pair<Term, Term> without_wraps(Term term) {
  const llvm::SmallVector<Term> found = wraps_in(term);
  Substitution plain;
  for (const Term wrap : found) plain.set(wrap, term->pool->constant(0));
  Term fits = term->pool->truth(true);
  for (const Term wrap : found) fits &= within(plain(wrap->operands[0]), {0, wrap->number - 1});
  return {plain(term), fits};
}

Term without_any_wraps(Term term) {
  Substitution plain;
  for_each_node(term, on::anything, [&](Term node) {
    if (node->kind == Kind::Wrap) plain.set(node, term->pool->constant(0));
  });
  return plain(term);
}

bool has_node(Term term, Kind kind) {
  bool is_found = false;
  for_each_node(term, on::anything, [&](Term node) { is_found |= node->kind == kind; });
  return is_found;
}

} // namespace ferrule::proof
