// What one thread may do, whichever thread it is: each access, call and branch, with the condition for getting there.
#pragma once

#include "linker/ownership/subject.hpp"
#include "linker/proof/inlining.hpp"
#include "linker/proof/solver.hpp"
#include "linker/proof/thread_tables.hpp"

namespace ferrule::proof {

using ownership::Meeting;
using ownership::Use;

/// A value: a word for each lane of a vector or field of a struct.
using Words = llvm::SmallVector<Term, 1>;

/// The last barrier that a thread has passed, and the iterations in which it did. Two threads of a block whose phases
/// differ have a barrier between them.
struct Phase {
  Words of_block;
  /// The same, counting the warp's own barriers too.
  Words of_warp;
};

/// Where an address points. An address that is a choice has several.
struct Pointer {
  /// Null if it is not known, and for null itself.
  const Region* region;
  Term offset;
  Term condition;
};

/// Where an access lies in the array field of a struct that its address is derived from.
struct FieldOffset {
  Term offset;
  std::uint64_t size;
  bool has_neighbours;
};

struct Touch {
  llvm::Instruction* instruction;
  /// Among the instruction's accesses.
  unsigned part;
  Use use;
  const Region* region;
  Term offset;
  Term bytes;
  std::uint64_t align;
  Term guard;
  Phase phase;
  /// What is loaded or stored, if that is known.
  Words value;
  /// The calls that it is made in.
  llvm::SmallVector<std::size_t, 1> calls;
  /// False where an access is known to stay in a strided array, but `offset` does not tell which element it reaches.
  bool tells_element = true;
  ownership::AtomicScope scope = ownership::AtomicScope::Device;
  /// As array_fields_around() gives them.
  llvm::SmallVector<llvm::SmallVector<FieldOffset, 1>, 0> fields;
};

/// Of a function with a contract, which has been inlined.
struct Call {
  llvm::CallBase* marker;
  const LinkedFunction* callee;
  Term guard;
  /// By slot: a number, or a generic address.
  std::vector<Term> arguments;
  /// By slot, for the arrays.
  std::vector<llvm::SmallVector<Pointer, 1>> loans;
};

struct Branch {
  Term guard;
  Term condition;
};

/// A value that matters.
struct Usage {
  Term value;
  Term guard;
  /// It is stored or decides a branch. Otherwise it only goes where it is not followed.
  bool is_effect;
};

struct Trace {
  std::vector<Touch> touches;
  std::vector<Call> calls;
  llvm::DenseMap<const llvm::BasicBlock*, std::vector<Branch>> branches;
  std::vector<Usage> usages;
  /// The block's barriers, each with its guard.
  std::vector<std::pair<const llvm::Instruction*, Term>> barriers;
  /// A lane's value has been taken for its warp's, which is right only if the lanes keep together.
  bool assumes_whole_warps = false;
  /// False for a replay that has given up.
  bool is_complete = true;
};

/// A function with its callees inlined, and all that proofs about it share.
struct Problem {
  Problem(ownership::Subject& subject, Solver& solver);

  ownership::Subject& subject;
  Terms terms;
  Launch launch;
  Solver& solver;
  ThreadTables tables;
  InlinedCalls calls;
  /// The functions that unknown values are made of, so that each execution has the same.
  std::map<std::pair<const void*, std::string>, const Symbol*> symbols;
  /// The shuffles that give each lane the value that it had.
  llvm::DenseSet<const llvm::Value*> idle_shuffles;

  bool rules_out(Term formula, Lemmas most = Lemmas::Many);
  /// For a question that has little to do with much of what is `given`.
  bool rules_out(Term formula, Term given, Lemmas most = Lemmas::Many);
  /// Without the choices that `given` decides.
  Term simplified(Term term, Term given);
};

/// Runs the function for any thread of any launch. Throws Undecided.
Trace execute(Problem& problem);

/// Runs it for the sizes and the thread that `known` gives, and for any data. A guard that is true is then certain.
Trace replay(Problem& problem, Substitution& known);

} // namespace ferrule::proof
