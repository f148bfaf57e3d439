// The sizes of a launch as plain variables, in which a guess can be made, compared, and then spelled for a contract.
#pragma once

#include "linker/proof/launch.hpp"

namespace ferrule::proof {

inline bool is_of_sizes_alone(Term term) { return !term.depends_on(on::anything & ~(on::size | on::free_value)); }

/// Min or Max, of a choice between its operands 1 and 2.
std::optional<Operator> as_extreme(Term atom);

class Sizes {
public:
  explicit Sizes(Launch& launch);

  /// Without wraps, with the launch shape put in, and with one variable for each part such as `ceil_div(n, 256)`.
  Term plain(Term term);
  /// What such a variable stands for. Any other atom is returned as it is.
  Term meaning(Term atom) const { return meanings_.lookup_or(atom.node(), atom); }
  /// A size that only the data could tell. It counts as very large.
  Term unknown() const { return unknown_; }

  /// Whether `first <= second` for a handful of sample sizes.
  bool seems_at_most(Term first, Term second);

  /// Nothing if the contract language cannot say it.
  Size spell(Term term) const;
  /// For `n` under `requires n % 4 == 0`, whose variable counts fours, that is 4.
  Integer step_of(Term variable) const;

private:
  void learn_relation(const Expression& condition);
  void learn_spellings(const Expression& expression);
  Term hide(Term atom);
  Size spell_product(Term product, Integer factor) const;
  Size spell_atom(Term atom) const;
  Size spell_division(Term dividend, Term divisor) const;

  Launch& launch_;
  Term unknown_;
  /// What the contract says of `gridDim.x`, or of `total` in `requires total == rows * cols`.
  Substitution definitions_;
  llvm::DenseMap<const Node*, Term> hidden_;
  llvm::DenseMap<const Node*, Term> meanings_;
  /// The parts of the contract's own clauses.
  llvm::DenseMap<const Node*, Expression> spellings_;
  std::array<Substitution, 12> samples_;
};

} // namespace ferrule::proof
