// What one thread may do, whichever thread it is: each access, call and branch, with the condition for getting there.
// The executor makes it, and nothing changes it afterwards.
#pragma once

#include "linker/proof/launch.hpp"

#include "frontends/ir/effects.hpp"

namespace ferrule {
struct Interface;
} // namespace ferrule

namespace ferrule::proof {

/// A value: a term for each lane of a vector or field of a struct.
using Lanes = llvm::SmallVector<Term, 1>;

/// The stretch of execution between two barriers, named by the one that starts it and by the iterations in which that
/// was passed. All threads of a block pass the same barriers in the same order, so two accesses in different intervals
/// have a barrier between them, and cannot race:
///
///     for (k = 0; ...; ++k) {
///       tile[t] = ...;          interval (2, k - 1), or (0, 0) in the first iteration
///       __syncthreads();        barrier 1
///       ... = tile[t + 1];      interval (1, k)
///       __syncthreads();        barrier 2
///     }
///
/// Without barrier 2, the store of iteration k + 1 would be in interval (1, k) too. An interval is a tuple of terms,
/// which the executor merges at joins and carries around loops like any other value.
struct BarrierInterval {
  Lanes of_block;
  /// The same, counting the warp's own barriers too.
  Lanes of_warp;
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

struct SymbolicAccess {
  llvm::Instruction* instruction;
  /// Among the instruction's accesses.
  unsigned part;
  AccessKind kind;
  const Region* region;
  Term offset;
  Term bytes;
  std::uint64_t align;
  Term path_condition;
  BarrierInterval interval;
  /// What is loaded or stored, if that is known.
  Lanes value;
  /// The calls that it is made in.
  llvm::SmallVector<std::size_t, 1> calls;
  /// False where an access is known to stay in a strided array, but `offset` does not tell which element it reaches.
  bool tells_element = true;
  AtomicScope scope = AtomicScope::Device;
  /// As array_fields_around() gives them.
  llvm::SmallVector<llvm::SmallVector<FieldOffset, 1>, 0> fields;
};

/// Of a function with a contract, which has been inlined.
struct Call {
  llvm::CallBase* marker;
  const Interface* callee;
  Term path_condition;
  /// By slot: a number, or a generic address.
  std::vector<Term> arguments;
  /// By slot, for the arrays.
  std::vector<llvm::SmallVector<Pointer, 1>> borrows;
};

struct Branch {
  Term path_condition;
  Term condition;
};

/// A value that matters.
struct ValueUse {
  Term value;
  Term path_condition;
  /// It is stored or decides a branch. Otherwise it only goes where it is not followed.
  bool is_effect;
};

struct Trace {
  std::vector<SymbolicAccess> accesses;
  std::vector<Call> calls;
  llvm::DenseMap<const llvm::BasicBlock*, std::vector<Branch>> branches;
  std::vector<ValueUse> uses;
  /// The block's barriers, each with its path condition.
  std::vector<std::pair<const llvm::Instruction*, Term>> barriers;
  /// The word of each integer. It is null for one that is computed more than once, in an unrolled loop.
  llvm::DenseMap<const llvm::Instruction*, Term> integers;
  /// The instructions that some thread may get to. A property has nothing to prove of the others.
  llvm::DenseSet<const llvm::Instruction*> reached;
  /// The accesses of those that may turn out to have no bytes, and then are not in `accesses`.
  std::vector<std::pair<const llvm::Instruction*, unsigned>> empty_accesses;
  /// The claims of foreign code that follow from the contract.
  std::vector<const llvm::Instruction*> proved_assumptions;
  /// A lane's value has been taken for its warp's, which is right only if the lanes keep together.
  bool assumes_whole_warps = false;
  /// No thread takes the special case of a division.
  bool has_proper_divisors = true;
  /// It has passed over an instruction without a model.
  bool has_unmodelled = false;
  /// False for a replay that has given up.
  bool is_complete = true;
};

} // namespace ferrule::proof
