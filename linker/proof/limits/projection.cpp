// Fourier-Motzkin elimination, with sizes in the coefficients. If `c >= 0` is given and `m >= 0`, then `goal >= 0`
// follows from `goal - m * c >= 0`, and m is chosen so that a variable cancels. For `a[row * cols + col]` in 32 bits:
//
//   goal    2^31 - 1 - row * cols - col >= 0
//   given   cols - 1 - col >= 0,   m = 1        2^31 - row * cols - cols >= 0
//   given   rows - 1 - row >= 0,   m = cols     2^31 - rows * cols >= 0
//
// A variable may have several bounds: a test in the kernel, the size of the grid, the range of its type. The search
// takes the tightest kind first, and backtracks if the caller rejects what comes out.
//
// Nothing here has to be right. The result is only a guess, under which the kernel is then proved as any other.
#include "linker/proof/limits/projection.hpp"

#include "linker/proof/launch.hpp"
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallPtrSet.h>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

/// Of one search.
constexpr int max_steps = 120;
constexpr Integer max_scale = power_of_two(32);

void collect(Term formula, bool is_true, Inequalities& found) {
  const auto& operands = formula->operands;
  if (formula->kind == Kind::Not) return collect(operands[0], !is_true, found);
  if (formula->kind == Kind::NonNegative) return found.push_back(is_true ? operands[0] : -operands[0] - 1);
  if (formula->kind == Kind::And) {
    for (const Term operand : operands) collect(operand, is_true, found);
    return;
  }
  // A masked copy has `mask ? 16 : 0` bytes.
  const Term choice = operands[0];
  if (is_true || choice->kind != Kind::Choice) return;
  for (const unsigned side : {1, 2}) {
    if (choice->operands[3 - side].constant() != 0) continue;
    collect(choice->operands[0], side == 1, found);
    collect(is_zero(choice->operands[side]), false, found);
  }
}

/// The atoms that have to be eliminated, the newest first. An atom is newer than those that it is made of.
llvm::SmallVector<Term> variables_of(Term polynomial) {
  llvm::SmallVector<Term> found;
  const Polynomial whole(polynomial);
  for (const Monomial& part : whole.parts)
    for (const Term atom : atoms_of(part.term))
      if (!is_launch_size(atom) && !llvm::is_contained(found, atom)) found.push_back(atom);
  std::ranges::sort(found, std::greater(), [](Term atom) { return atom->id; });
  return found;
}

/// What holds of an atom by its kind and its range.
Inequalities own_bounds(Term atom) {
  Inequalities bounds;
  const auto& operands = atom->operands;
  if (atom->kind == Kind::Quotient) {
    const Term rest = operands[0] - atom * atom->number;
    bounds = {rest, -rest + (atom->number - 1)};
  } else if (atom->kind == Kind::Division) {
    const Term rest = operands[0] - atom * operands[1];
    bounds = {rest, operands[1] - rest - 1, atom, operands[0] - atom};
  }
  if (atom->range.low > -Range::endless) bounds.push_back(atom - atom->range.low);
  if (atom->range.high < Range::endless) bounds.push_back(-atom + atom->range.high);
  return bounds;
}

class Search {
public:
  Search(llvm::ArrayRef<Term> given, llvm::function_ref<std::optional<Inequalities>(Term)> restate)
      : given_(given), restate_(restate) {}

  std::optional<Inequalities> run(Term goal) {
    if (goal->range.low >= 0) return Inequalities();
    const llvm::SmallVector<Term> variables = variables_of(goal);
    if (variables.empty()) return restate_(goal);
    if (++steps_ > max_steps) return std::nullopt;
    const Term atom = variables.front();
    const auto brings_nothing_new = [&](Term bound) {
      return llvm::all_of(variables_of(bound), [&](Term other) { return llvm::is_contained(variables, other); });
    };
    Inequalities bounds;
    llvm::copy_if(given_, std::back_inserter(bounds), brings_nothing_new);
    bounds.append(own_bounds(atom));
    llvm::copy_if(given_, std::back_inserter(bounds), std::not_fn(brings_nothing_new));
    for (const Term bound : bounds) {
      if (used_.contains(bound.node())) continue;
      if (auto result = eliminate(goal, atom, bound)) return result;
    }
    return atom->kind == Kind::Choice ? split(goal, atom) : std::nullopt;
  }

private:
  std::optional<Inequalities> eliminate(Term goal, Term atom, Term bound) {
    const Polynomial whole(bound);
    const auto* part =
        llvm::find_if(whole.parts, [&](const Monomial& each) { return llvm::is_contained(atoms_of(each.term), atom); });
    if (part == whole.parts.end()) return std::nullopt;
    const Term coefficient = cofactor(goal, {part->term, 1});
    if (coefficient.constant() == 0) return std::nullopt;
    const Polynomial factors(coefficient);
    const Integer size = part->factor < 0 ? -part->factor : part->factor;
    const Integer scale =
        size / greatest_common_divisor(size, greatest_common_divisor(factors.common_factor(), factors.constant));
    if (scale > max_scale) return std::nullopt;
    const Term multiplier = cofactor(goal * scale, *part);
    const std::optional<Inequalities> signs = signs_for(multiplier);
    if (!signs) return std::nullopt;

    used_.insert(bound.node());
    std::optional<Inequalities> result = run(goal * scale - multiplier * bound);
    used_.erase(bound.node());
    if (result) result->append(*signs);
    return result;
  }

  /// The sizes that must not be negative, for the multiplier not to be.
  static std::optional<Inequalities> signs_for(Term multiplier) {
    Inequalities sizes;
    if (multiplier->range.low >= 0) return sizes;
    const Polynomial whole(multiplier);
    if (whole.constant < 0) return std::nullopt;
    for (const Monomial& part : whole.parts) {
      if (part.factor < 0) return std::nullopt;
      for (const Term atom : atoms_of(part.term)) {
        if (atom->range.low >= 0) continue;
        if (!is_launch_size(atom)) return std::nullopt;
        sizes.push_back(atom);
      }
    }
    return sizes;
  }

  std::optional<Inequalities> split(Term goal, Term choice) {
    Inequalities both;
    for (const bool is_first : {true, false}) {
      const Inequalities outer = given_;
      collect(choice->operands[0], is_first, given_);
      Substitution side;
      side.set(choice, choice->operands[is_first ? 1 : 2]);
      const std::optional<Inequalities> result = run(side(goal));
      given_ = outer;
      if (!result) return std::nullopt;
      both.append(*result);
    }
    return both;
  }

  Inequalities given_;
  llvm::function_ref<std::optional<Inequalities>(Term)> restate_;
  llvm::SmallPtrSet<const Node*, 8> used_;
  int steps_ = 0;
};

} // namespace

Inequalities likely_inequalities(Term formula) {
  Inequalities found;
  for (const Term part : conjuncts(formula)) {
    if (part->kind == Kind::Zero) found.append({part->operands[0], -part->operands[0]});
    collect(part, true, found);
  }
  return found;
}

std::optional<Inequalities> project(Term goal, llvm::ArrayRef<Term> given,
                                    llvm::function_ref<std::optional<Inequalities>(Term)> restate) {
  return Search(given, restate).run(goal);
}

} // namespace ferrule::proof
