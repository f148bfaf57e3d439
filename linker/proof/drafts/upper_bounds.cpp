// The bound gets a variable Z, and `Z - index >= 0` is projected onto the sizes (limits/projection.cpp). For
// `x[i / n * stride + i % n]` under `i < k`:
//
//   given   i % n <= n - 1                     Z >= i / n * stride + n - 1
//   given   i / n <= ceil_div(k, n) - 1        Z >= (ceil_div(k, n) - 1) * stride + n - 1
//
// The second is found by a search of its own, for the dividend. A projection has many results. The first counts, which
// follows the kernel's own tests, unless another is plainly tighter.
#include "linker/proof/drafts/upper_bounds.hpp"

#include <llvm/ADT/SetVector.h>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

constexpr int max_splits = 4;
/// A constant from here on has come from the range of a type.
constexpr Integer type_limit = power_of_two(24);
constexpr Sources data = on::input | on::memory | on::atomic | on::unmodelled;

llvm::SmallSetVector<const Node*, 8> atoms_in(Term polynomial) {
  llvm::SmallSetVector<const Node*, 8> atoms;
  for (const Monomial& part : Polynomial(polynomial).parts)
    for (const Term atom : atoms_of(part.term)) atoms.insert(atom.node());
  return atoms;
}

/// `i < min(a, b)` is two tests.
void add_test(Term test, Inequalities& tests) {
  for (const auto& [atom, factor] : Polynomial(test).parts) {
    if (as_extreme(atom) != (factor > 0 ? Operator::Min : Operator::Max)) continue;
    for (const unsigned side : {1, 2}) tests.push_back(test + (atom->operands[side] - atom) * factor);
    return;
  }
  tests.push_back(test);
}

/// Of sizes.
Term ceil_div(Term dividend, Term divisor) {
  if (const std::optional<Integer> number = divisor.constant()) return quotient(dividend + (*number - 1), *number);
  if (const Polynomial whole(divisor); whole.parts.size() == 1)
    if (const Term times = cofactor(dividend, whole.parts.front()); times * divisor == dividend) return times;
  return divide(dividend + divisor - 1, divisor);
}

} // namespace

UpperBounds::UpperBounds(Launch& launch, Sizes& sizes)
    : sizes_(sizes), bound_(launch.terms.variable("bound", {}, on::size)) {
  for (const auto& [index, size] : llvm::zip(launch.thread, launch.block_size))
    shape_.push_back(sizes.plain(size - index - 1));
  for (const auto& [index, size] : llvm::zip(launch.block, launch.grid_size))
    shape_.push_back(sizes.plain(size - index - 1));
}

bool UpperBounds::include(Term index, Term path_condition, Maximum& maximum) {
  Inequalities given;
  // The innermost test is the likeliest to be about this index.
  const Inequalities tests = likely_inequalities(without_any_wraps(path_condition));
  for (const Term test : llvm::reverse(tests)) add_test(sizes_.plain(test), given);
  given.append(shape_);
  return include(sizes_.plain(index), given, max_splits, maximum);
}

bool UpperBounds::include(Term index, Inequalities given, int splits_left, Maximum& maximum) {
  for (const Node* atom : atoms_in(index)) {
    if (atom->kind != Kind::Choice) continue;
    if (splits_left == 0) return false;
    return llvm::all_of(std::array{1, 2}, [&](int side) {
      const Term condition = side == 1 ? atom->operands[0] : ~atom->operands[0];
      // A short cut for two sizes that are equal.
      if (condition->kind == Kind::Zero && atoms_in(condition->operands[0]).size() == 2 && is_of_sizes_alone(condition))
        return true;
      Substitution choice;
      choice.set(Term(atom), atom->operands[side]);
      Inequalities tests = likely_inequalities(condition);
      for (const Term test : given) tests.push_back(choice(test));
      return include(choice(index), tests, splits_left - 1, maximum);
    });
  }
  const Term bound = find(index, given);
  if (!bound) return false;
  if (llvm::any_of(maximum, [&](Term other) { return sizes_.seems_at_most(bound, other); })) return true;
  llvm::erase_if(maximum, [&](Term other) { return sizes_.seems_at_most(other, bound); });
  maximum.push_back(bound);
  return true;
}

Term UpperBounds::find(Term index, Inequalities given) {
  Inequalities of_parts;
  Inequalities of_data;
  for (const Node* node : atoms_in(index)) {
    const Term atom(node);
    if (atom->kind == Kind::Application && atom.depends_on(data)) of_data.push_back(sizes_.unknown() - atom - 1);
    if (atom->kind != Kind::Quotient && atom->kind != Kind::Division) continue;
    const Term dividend = atom->operands[0];
    const Term divisor = atom->kind == Kind::Quotient ? atom->pool->constant(atom->number) : atom->operands[1];
    of_parts.push_back(atom * divisor + divisor - dividend - 1);
    if (!is_of_sizes_alone(divisor)) continue;
    const Term most = find(dividend, given);
    if (!most) continue;
    const bool is_known = !atoms_in(most).contains(sizes_.unknown().node());
    of_parts.push_back((is_known ? sizes_.plain(ceil_div(most + 1, divisor)) : sizes_.unknown()) - atom - 1);
  }
  given.insert(given.begin(), of_parts.begin(), of_parts.end());
  if (const Term bound = search(index, given); bound || of_data.empty()) return bound;
  given.insert(given.begin(), of_data.begin(), of_data.end());
  return search(index, given);
}

Term UpperBounds::search(Term index, llvm::ArrayRef<Term> given) {
  Term best;
  const auto consider = [&](Term result) -> std::optional<Inequalities> {
    const Integer scale = cofactor(result, {bound_, 1}).constant().value_or(0);
    if (scale <= 0) return std::nullopt;
    const Term found = sizes_.plain(quotient(bound_ * scale - result, scale));
    const Polynomial whole(found);
    const auto is_huge = [](Integer number) { return std::max(number, -number) >= type_limit; };
    if (is_huge(whole.constant) || llvm::any_of(llvm::map_range(whole.parts, std::mem_fn(&Monomial::factor)), is_huge))
      return std::nullopt;
    if (!sizes_.seems_at_most(index->pool->constant(0), found)) return std::nullopt;
    if (!best || (sizes_.seems_at_most(found, best) && !sizes_.seems_at_most(best, found))) best = found;
    // So the search goes on.
    return std::nullopt;
  };
  project(bound_ - index, given, consider);
  return best;
}

} // namespace ferrule::proof
