// Sizes and threads for which a proof fails, and the words to describe them.
#pragma once

#include "linker/proof/other_thread.hpp"
#include "linker/report/finding.hpp"

namespace ferrule::proof {

/// Sizes and threads for which a formula holds.
class Counterexample {
public:
  /// Looks for small sizes first.
  Counterexample(ProofContext& context, Term formula, const OtherThread* other = nullptr);

  Answer answer = Answer::Unknown;
  /// The sizes are small, and the arrays are aligned as usual.
  bool is_ordinary = false;

  /// For a replay of the first thread, or of the other.
  Substitution known(bool of_other = false);
  /// The same for all threads of that one's block.
  Substitution known_block(bool of_other);
  std::string spell_thread(bool of_other = false);
  /// What to do about an example that is not ordinary.
  Advice advice();
  /// "rows = 2, columns = 3"
  std::string spell_sizes();

private:
  /// Looks for an ordinary example without the solver.
  bool sample(Term formula);
  bool sample_any_sizes(Term formula);
  /// Two threads seldom meet by chance. But once the sizes are chosen, the solver has a linear problem.
  bool solve_at_fixed_sizes(Term formula);
  Integer value(Term variable) const;

  ProofContext& context_;
  std::array<Thread, 2> threads_;
  std::vector<Term> variables_;
  std::vector<Integer> values_;
};

/// "thread (3, 1) of block 2", given constants.
std::string spell_thread(const Launch& launch, const Triple& thread, const Triple& block);

/// The input arrays whose contents the term depends on.
std::vector<std::string> inputs_in(ProofContext& context, Term term);
/// The parameters and launch sizes in it that the contract says nothing about.
std::string free_values_in(Term term);

constexpr const char* large_advice = "it takes huge sizes or strides: rule them out with 'requires'";
constexpr const char* launch_advice = "its contract should say how it is launched, with 'grid' and 'block'";

/// The reason for a verdict, where the solver could not answer a question such as "whether two threads race".
std::string why_undecided(const ProofContext& context, const std::string& question, Term formula);

} // namespace ferrule::proof
