#include "linker/proof/overlap.hpp"

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

/// With any number in place of each choice, so that the solver does not look into them.
Term in_outline(Term formula) {
  Substitution outline;
  for_each_node(formula, on::anything, [&](Term node) {
    if (node->kind == Kind::Choice) outline.set(node, node->pool->variable("", node->range, node->sources));
  });
  return outline(formula);
}

} // namespace

Term overlap(const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other) {
  const Layout& left = *a.region->layout;
  const Layout& right = *b.region->layout;
  const auto is_alike = [](const Layout::Axis& one, const Layout::Axis& two) { return one.extent == two.extent; };
  if (!(left.is_dense() && right.is_dense()) && !std::ranges::equal(left.axes, right.axes, is_alike))
    return a.offset->pool->truth(true);
  // The launcher has checked that no two elements of a written array are one.
  const auto ours = left.indices(a.offset);
  const auto theirs = right.indices(b.offset);
  Term same = equal(left.axes.back().extent, right.axes.back().extent);
  for (std::size_t axis = 0; axis + 1 < ours.size(); ++axis) same &= equal(ours[axis], other(theirs[axis]));
  const Term distance = ours.back() - other(theirs.back());
  if (const Integer size = a.bytes.constant().value_or(0);
      size > 0 && a.bytes == b.bytes && remainder(distance, size).constant() == 0)
    return same & is_zero(distance);
  return same & less(ours.back(), other(theirs.back() + b.bytes)) & less(other(theirs.back()), ours.back() + a.bytes);
}

bool are_apart(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other) {
  return context.rules_out(in_outline(overlap(a, b, other)) & other.is_other, Lemmas::Few);
}

} // namespace ferrule::proof
