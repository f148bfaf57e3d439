// What one thread may do, whichever thread it is: each access, call, branch and synchronisation, with the condition for
// getting there. The executor makes it, and nothing changes it afterwards.
#pragma once

#include "linker/proof/channel.hpp"
#include "linker/proof/sync_state.hpp"

#include "frontends/ir/synchronisation.hpp"

#include <llvm/ADT/SetVector.h>

namespace ferrule {
struct Interface;
} // namespace ferrule

namespace ferrule::proof {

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
  /// The `part` of an access that is made through a descriptor.
  static constexpr unsigned by_descriptor = 100;

  llvm::Instruction* instruction;
  /// Among the instruction's accesses.
  unsigned part;
  AccessKind kind;
  const Region* region;
  Term offset;
  Term bytes;
  std::uint64_t align;
  Term path_condition;
  Moment when;
  /// What is loaded or stored, if that is known.
  Lanes value;
  /// The calls that it is made in.
  llvm::SmallVector<std::size_t, 1> calls;
  /// False where an access is known to stay in a strided array, but `offset` does not tell which element it reaches.
  bool tells_element = true;
  AtomicScope scope = AtomicScope::Device;
  /// As array_fields_around() gives them.
  llvm::SmallVector<llvm::SmallVector<FieldOffset, 1>, 0> fields;

  /// Of an atomic update: what it has found there.
  Lanes result;
  Completion completion = Completion::Now;
  /// If a phase completes it: the event that delivers its bytes.
  std::size_t delivery = 0;
  /// It is made by a bulk copy, a tensor copy or `wgmma`, which see an ordinary store only after a proxy fence.
  bool is_in_async_proxy = false;
  bool is_to_mbarrier = false;
  /// The hardware leaves out what would be outside the array, and so does the path condition.
  bool is_clipped = false;
  /// When the life of its local variable began.
  Time born;

  /// Whether it gives its bytes a value, whatever they held.
  bool initialises() const { return writes(kind) && (!reads(kind) || effects_of(*instruction).is_exchange); }
};

/// Those that a commit or a wait is about.
inline llvm::SmallVector<Completion, 2> queues_of(const Synchronisation& what) {
  if (what.queue == Queue::Copies) return {Completion::Copies};
  if (what.queue == Queue::Products) return {Completion::Products};
  if (what.awaits_reads_only) return {Completion::BulkReads};
  return {Completion::BulkReads, Completion::BulkWrites};
}

/// An instruction that synchronises. Those of its operands that it lacks are null.
struct SyncEvent {
  const llvm::Instruction* instruction;
  Synchronisation what;
  Term path_condition;
  Moment when;
  /// An mbarrier's array and offset, or no array and a barrier's number.
  const Region* region = nullptr;
  Term place;
  Term count;
  Term bytes;
  Term parity;
  Term token;
  Term mask;
  /// A Barrier that all threads pass at one instruction. Any other is a channel.
  bool is_of_block = false;
  /// A Poll that is repeated until it succeeds. Of any other, the event is that it has succeeded.
  bool blocks = true;

  bool is(Synchronisation::Kind kind) const { return what.kind == kind; }
  bool is_on_channel() const {
    return what.is_about_mbarrier() || (is(Synchronisation::Kind::Barrier) && !is_of_block);
  }
  bool arrives() const {
    return is(Synchronisation::Kind::Arrive) || what.arrives || (is(Synchronisation::Kind::Barrier) && !is_of_block);
  }
  bool waits() const {
    return is(Synchronisation::Kind::Poll) || (is(Synchronisation::Kind::Barrier) && !is_of_block && what.waits);
  }
  Term is_on(const Channel& channel) const {
    const auto user = channel.users.find(instruction);
    if (user == channel.users.end() || user->second) return path_condition->pool->truth(user != channel.users.end());
    // In a probe, a pointer that the loop carries has no region, and `place` is not known.
    return channel.contains(region != nullptr ? region : channel.region, place);
  }
  /// The arrivals that it counts as.
  Term weight() const { return is(Synchronisation::Kind::Arrive) && count ? count : place->pool->constant(1); }
};

/// A point that a thread gets to.
struct Point {
  Term path_condition;
  Moment when;
};

/// One that the threads of a warp or a warpgroup, or some of them, must get to together.
struct WarpOperation {
  const llvm::Instruction* instruction;
  Point point;
  /// Null if all lanes take part.
  Term mask;
  /// The operands that they must agree on.
  Lanes uniform;
};

/// What it takes to show that a thread does get somewhere. A path condition says only that it may.
struct LoopFacts {
  Term counter;
  Term is_entered;
  /// The counter's value in the last iteration.
  Term last;
  /// It holds in each iteration up to that.
  Term is_reached;
  /// It holds once the loop has been left.
  Term is_left;
  /// The counters of the loops around it.
  Lanes outer;
  /// It has been shown to end, unless something in it waits for ever.
  bool is_counted = false;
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
  enum class Kind : std::uint8_t {
    /// It goes where it is not followed.
    Lost,
    Branch,
    /// It is stored in shared or local memory.
    Kept,
    Address,
    /// It is stored where it outlasts the kernel.
    Stored,
  };
  Term value;
  Term path_condition;
  Kind kind;
  /// Of what went into the value, only what has one of these sources is used here.
  Sources counts = on::memory | on::unwritten;
};

/// Values whose terms do not show what they are made from.
struct Flow {
  const llvm::Instruction* instruction;
  Term path_condition;
  Lanes results;
  Lanes inputs;
  /// Of a shuffle: the lane whose input is the result.
  Term source_lane;
  /// Each result may depend on any lane's inputs.
  bool is_collective = false;
  /// The result is its one input, under another name.
  bool is_copy = false;
  std::uint32_t step = 0;
};

/// A value that a loop carries, and that has no closed form.
struct CarriedValue {
  /// An unknown function of the iteration.
  Term now;
  Term first;
  Term next;
};

/// What a variable that is kept in registers holds before it is written.
struct UnwrittenValue {
  const llvm::Instruction* instruction;
  Lanes value;
};

struct Trace {
  std::vector<SymbolicAccess> accesses;
  std::vector<Call> calls;
  llvm::DenseMap<const llvm::BasicBlock*, std::vector<Branch>> branches;
  std::vector<ValueUse> uses;
  /// Those that the states have counts for.
  std::vector<Channel> channels;
  std::vector<SyncEvent> events;
  std::vector<WarpOperation> warp_operations;
  /// Where a thread returns.
  std::vector<Point> exits;
  /// Where a replay cannot tell what a thread does next.
  std::vector<Point> stops;
  std::vector<LoopFacts> loops;
  std::vector<Flow> flows;
  std::vector<CarriedValue> carried;
  std::vector<UnwrittenValue> unwritten;
  /// The word of each integer. It is null for one that is computed more than once, in an unrolled loop.
  llvm::DenseMap<const llvm::Instruction*, Term> integers;
  /// The instructions that some thread may get to. A property has nothing to prove of the others.
  llvm::DenseSet<const llvm::Instruction*> reached;
  /// The accesses of those that may turn out to have no bytes, and then are not in `accesses`.
  std::vector<std::pair<const llvm::Instruction*, unsigned>> empty_accesses;
  /// The claims of foreign code that follow from the contract.
  std::vector<const llvm::Instruction*> proved_assumptions;
  /// The instructions without a model that it has passed over.
  llvm::SetVector<const llvm::Instruction*> unmodelled;
  /// A lane's value has been taken for its warp's, which is right only if the lanes keep together.
  bool assumes_whole_warps = false;
  /// No thread takes the special case of a division.
  bool has_proper_divisors = true;
  /// False for a replay that has given up.
  bool is_complete = true;
};

} // namespace ferrule::proof
