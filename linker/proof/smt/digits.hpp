// Terms as a system of inequalities, in which quotients and remainders are unknowns of their own.
#pragma once

#include "linker/proof/smt/inequalities.hpp"

#include <llvm/ADT/SetVector.h>

namespace ferrule::proof {

class DigitForm {
public:
  /// `dividend == divisor * quotient + remainder`, and `0 <= remainder < divisor`.
  struct Digits {
    Sparse dividend;
    Sparse divisor;
    Unknown quotient;
    Unknown remainder;
  };

  enum class Quotients : bool { AsDigits, AsTheyAre };

  /// All that it says holds where `given` does. Only what is divided in the `subjects` is written in digits. The
  /// atoms' numbers depend on those two alone.
  DigitForm(Term given, llvm::ArrayRef<Term> subjects, std::int64_t& work_left,
            Quotients quotients = Quotients::AsDigits);

  /// Of a term in the subjects. It is lost if it has other atoms.
  Sparse polynomial(Term term) const;
  /// Whether `0 <= polynomial < end`.
  bool is_below(const Sparse& polynomial, const Sparse& end,
                InequalitySystem::Effort effort = InequalitySystem::Effort::Some);
  /// Of a comparison in the subjects, or its negation. What is proved is known from then on.
  bool proves(Term literal);

  /// Those that differ between threads or iterations, and are not decided. The oldest is first.
  llvm::SmallVector<Term> open_choices() const;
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
  void bound_quotient(const Digits& digits);

  InequalitySystem system_;
  std::vector<const Node*> atoms_;
  llvm::DenseMap<const Node*, Unknown> unknowns_;
  std::vector<Digits> digits_;
  /// The divisions whose dividends may be negative.
  llvm::SmallVector<Term> signed_quotients_;
};

enum class Cases : bool { Ignored, Split };

/// Whether `goal` is shown to hold wherever `given` does, without a solver. It takes what it does from `work_left`.
bool follows_by_elimination(Term goal, Term given, std::int64_t& work_left, Cases cases = Cases::Split);

} // namespace ferrule::proof
