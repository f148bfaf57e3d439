// Terms as a system of inequalities, in which quotients and remainders are unknowns of their own.
#pragma once

#include "linker/proof/smt/inequalities.hpp"

#include <llvm/ADT/SetVector.h>

namespace ferrule::proof {

using Atoms = llvm::SetVector<const Node*>;

/// Whether it is the same for all threads and in all iterations.
bool is_size(Term term);
/// The comparison that a formula is or negates. Null for a conjunction or a disjunction.
Term comparison_in(Term literal);
/// With those that they are made of, but for the arguments of functions and what is in a disjunction.
void collect_atoms(Term term, Atoms& atoms);

class DigitForm {
public:
  /// `dividend == divisor * quotient + remainder`, and `0 <= remainder < divisor`.
  struct Digits {
    Sparse dividend;
    Sparse divisor;
    Unknown quotient;
    Unknown remainder;
  };

  /// Which are written in digits. One of `end - i` seldom splits an index. It rather counts a loop's iterations.
  enum class Quotients : std::uint8_t { AsDigits, OfRisingOnly, AsTheyAre };

  /// All that it says holds where `given` does. Only what is divided in the `subjects` is written in digits. The
  /// atoms' numbers depend on those two alone.
  DigitForm(Term given, llvm::ArrayRef<Term> subjects, std::int64_t& work_left, Quotients quotients);

  /// Of a term in the subjects. It is lost if it has other atoms.
  Sparse polynomial(Term term) const;
  /// Whether `0 <= polynomial < end`.
  bool is_below(const Sparse& polynomial, const Sparse& end,
                InequalitySystem::Effort effort = InequalitySystem::Effort::Some);
  /// Of a comparison in the subjects, or its negation. What is proved is known from then on.
  bool proves(Term literal);

  /// Those that differ between threads or iterations, and are not decided. The oldest is first.
  llvm::SmallVector<Term> open_choices() const;
  /// Whether `AsDigits` and `OfRisingOnly` differ.
  bool has_falling_dividend() const { return has_falling_dividend_; }
  const InequalitySystem& system() const { return system_; }
  llvm::ArrayRef<Digits> digits() const { return digits_; }
  /// Null for a digit that is no atom of the terms.
  Term atom(Unknown unknown) const { return unknown <= atoms_.size() ? Term(atoms_[unknown - 1]) : Term(); }

private:
  Unknown unknown_of(Term atom) const { return unknowns_.lookup(atom.node()); }
  /// What the formula's comparisons say, where they are inequalities.
  llvm::SmallVector<Sparse, 1> inequalities(Term formula) const;
  void assume_zero(const Sparse& polynomial);
  bool differs(Term a, Term b) const;
  void learn_conditions();
  void define(Term atom, bool is_in_subject);
  void define_choice(Term choice);
  void define_quotient(Unknown quotient, Sparse dividend, Sparse divisor, bool wants_digits);
  void define_signed_quotient(Term atom);
  void cancel_radices(Sparse& dividend, Sparse& divisor);
  void bound_dividend(const Sparse& dividend, Sparse::Part pivot);
  void bound_quotient(const Digits& digits);

  InequalitySystem system_;
  Quotients quotients_;
  bool has_falling_dividend_ = false;
  std::vector<const Node*> atoms_;
  llvm::DenseMap<const Node*, Unknown> unknowns_;
  std::vector<Digits> digits_;
  /// The divisions whose dividends may be negative.
  llvm::SmallVector<Term> signed_quotients_;
};

} // namespace ferrule::proof
