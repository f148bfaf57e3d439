// What a loop's values are in any one iteration, from what one pass over its body does to them.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

/// A word that one iteration hands to the next.
struct LoopCarried {
  enum class Kind : std::uint8_t { Data, Index, Interval };
  Kind kind;
  unsigned width;
  /// It stands for the word in `next`, and in the condition for going on.
  Term variable;
  Term first;
  Term next;
};

class Recurrence {
public:
  /// `repeats` is the condition for a further iteration, and `counter` counts them from zero.
  Recurrence(ProofContext& context, Term counter, std::vector<LoopCarried> carried, Term repeats);

  /// The most iterations that there can be, if it is better to take them one by one.
  std::optional<unsigned> unrolled_length();

  struct Iteration {
    Term counter;
    Lanes values;
    /// It holds if the iteration is reached.
    Term is_reached;
    /// The counter's value in the last iteration.
    Term last;
  };
  /// `entered` holds wherever the loop starts. Without it no invariant is looked for.
  Iteration any_iteration(Term entered);

private:
  using Set = llvm::SmallSetVector<std::size_t, 4>;

  /// Those whose variables are in the term.
  Set mentioned_in(Term term) const;
  bool is_invariant(Term term) const;
  bool tests_changing_data(Term test) const;
  /// Gives a form to those that follow from the counter alone.
  void solve();
  bool solve_alternating(std::size_t index);
  /// An unknown function of the counter, and of the variables in `inputs`.
  Term unknown(llvm::ArrayRef<Term> inputs, Range range, Lanes arguments) const;
  Term closed(Term term) const;
  Term at(Term term, Term count) const;
  /// What an iteration that is reached has from the one before.
  Term follows() const;
  /// The forms that the words would have if each choice in them always took its side that is not zero.
  std::vector<Term> likely_forms() const;
  std::vector<Term> candidates() const;
  /// Gives a guessed word its likely form, where that turns out to be right.
  Term find_invariant(Term entered, Term is_reached);

  ProofContext& context_;
  Terms& terms_;
  Term counter_;
  std::vector<LoopCarried> carried_;
  Term repeats_;
  std::vector<Set> needs_;
  /// In terms of the counter. Nothing for those not solved.
  std::vector<Term> forms_;
  /// The indices that have only an unknown for a form.
  std::vector<std::size_t> guessed_;
};

} // namespace ferrule::proof
