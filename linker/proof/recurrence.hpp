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
  /// `repeats` is the condition for a further iteration, `exits` that for leaving, and `counter` counts from zero.
  Recurrence(ProofContext& context, Term counter, std::vector<LoopCarried> carried, Term repeats, Term exits);

  /// The most iterations that there can be, if it is better to take them one by one.
  std::optional<unsigned> unrolled_length();

  struct Iteration {
    Term counter;
    Lanes values;
    /// It holds if the iteration is reached.
    Term is_reached;
    /// The counter's value in the last iteration.
    Term last;
    /// Some words' `next`, each with a plainer term for it in this iteration than its own arithmetic would give.
    std::map<const Node*, Term> next_values;
    /// `last` is not just a name for the last iteration, if there is one.
    bool is_counted = false;
  };
  enum class Invariants : bool { Skipped, Wanted };
  /// `entered` holds wherever the loop starts.
  Iteration any_iteration(Term entered, Invariants invariants);

private:
  using Set = llvm::SmallSetVector<std::size_t, 4>;

  /// Those whose variables are in the term.
  Set mentioned_in(Term term) const;
  bool has_counter(Term term) const;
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

  // ring_counters.cpp

  /// Words by their index. The stage takes `size` values, `unit` apart, and the phase flips with each lap.
  struct Ring {
    std::size_t stage;
    std::optional<std::size_t> phase;
    Integer size;
    Integer unit;
  };
  void solve_rings(Term entered);
  /// Gives a form to the phase if there is one, and else to the stage. False if the words are no such ring.
  bool solve_ring(const Ring& ring, Term entered);

  // trip_count.cpp

  /// `start + slope * counter`
  struct Line {
    Term start;
    Term slope;
  };
  struct Count {
    /// They hold in each iteration that is reached, and in each that is followed by another.
    Term is_reached;
    Term goes_on;
    /// Null unless the loop is left in just the iteration where `goes_on` first fails.
    Term last;
  };
  Term without_changing_wraps(Term term) const;
  std::optional<Line> as_line(Term term) const;
  /// A falling line that is likely to be at least zero for as long as the test holds.
  std::optional<Line> margin_of(Term test) const;
  Count count_iterations(Term entered, Range counts);
  /// For the counter from `from` to before `to`, which is no less. Null if that has no closed form.
  Term sum_over(Term term, Term from, Term to, unsigned cuts = 0) const;
  /// Gives a form to the words that count conditionally. `known` holds in each iteration but the last.
  void solve_sums(Term known);

  ProofContext& context_;
  Terms& terms_;
  Term counter_;
  std::vector<LoopCarried> carried_;
  Term repeats_;
  Term exits_;
  std::vector<Set> needs_;
  /// In terms of the counter. Nothing for those not solved.
  std::vector<Term> forms_;
  /// A word's `next`, and the same in terms of the counter.
  std::vector<std::pair<Term, Term>> next_forms_;
  /// The indices that have only an unknown for a form.
  std::vector<std::size_t> guessed_;
};

} // namespace ferrule::proof
