// What all proofs about one function share: its terms, its launch, and the solver.
#pragma once

#include "linker/analysis/checked_function.hpp"
#include "linker/analysis/inlined_copy.hpp"
#include "linker/proof/smt/solver.hpp"
#include "linker/proof/thread_tables.hpp"

namespace ferrule::proof {

struct Position;

struct ProofContext {
  ProofContext(const CheckedFunction& function, llvm::ArrayRef<Expression> limits, Solver& solver);

  const CheckedFunction& function;
  Terms terms;
  Launch launch;
  Solver& solver;
  ThreadTables tables;
  InlinedCalls calls;
  /// By region, and by offset, bytes, path condition and the radices that were asked for.
  std::map<std::pair<const Region*, std::vector<const Node*>>, std::shared_ptr<const Position>> positions;
  /// The answers of `are_apart`, by its question.
  std::map<const Node*, bool> apart;
  /// The functions that unknown values are made of, so that each execution has the same.
  std::map<std::pair<const void*, std::string>, const Symbol*> symbols;
  /// The shuffles that give each lane the value that it had.
  llvm::DenseSet<const llvm::Value*> idle_shuffles;
  /// Loads of inputs that a guard may skip, and that may then differ from another load of the same element.
  llvm::DenseSet<const llvm::Value*> skippable_loads;
  /// For loads from shared memory: pairs of bounds that all values stored there keep to.
  llvm::DenseMap<const llvm::Value*, std::vector<std::pair<Term, Term>>> stored_ranges;

  bool rules_out(Term formula, Lemmas most = Lemmas::Many);
  /// For a question that has little to do with much of what is `given`.
  bool rules_out(Term formula, Term given, Lemmas most = Lemmas::Many);
  /// Without the choices that `given` decides.
  Term simplified(Term term, Term given);
  /// Whether the goal follows by elimination, which needs no solver. A `Brief` try is for what may well be false.
  enum class Effort : bool { Brief, Full };
  bool shows(Term goal, Term given, Effort effort = Effort::Full);
  /// Lets `task` take up to `most` from the function's budget for elimination.
  void spend_on_elimination(std::int64_t most, llvm::function_ref<void(std::int64_t&)> task);
  /// A new budget for the solver and for elimination.
  void start_afresh();

private:
  /// Whether the formula has products or divisions, and a sample shows that the solver would labour in vain.
  bool has_sample(Term formula);

  std::int64_t elimination_work_left_ = 0;
  std::map<std::tuple<const Node*, const Node*, Effort>, bool> shown_;
  llvm::DenseMap<const Node*, bool> sampled_;
};

} // namespace ferrule::proof
