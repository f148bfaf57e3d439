// Runs one block of a kernel on one core, or all blocks of one cluster.
//
// Threads that never wait for each other run one after another, in a loop that is compiled into the kernel. Otherwise
// each thread is a fiber, and runs until it reaches a barrier, a warp operation, or an access that another thread may
// be watching. A fault abandons the fibers where they stand: they own nothing.
//
// A wait on an mbarrier is a loop in the kernel, whose thread can always move. So a block is also deadlocked if for
// many rounds its threads have done nothing but test mbarriers that have not changed.
//
// The blocks of a cluster run as if they were one larger block. Their threads are numbered through, with each block's
// rounded up to whole warpgroups, and their shared memories lie one after another. Each keeps its own barriers.
#pragma once

#include "bindings/cpu/mapping.hpp"
#include "bindings/cpu/mbarrier.hpp"
#include "bindings/runtime/backend.hpp"
#include "frontends/ir/opcodes.hpp"

#include <atomic>
#include <functional>
#include <map>

namespace ferrule::cpu {

class Block;
class Checker;

/// What compiled code sees through its context pointer.
struct ThreadState {
  std::array<std::uint32_t, 3> tid;
  std::array<std::uint32_t, 3> ntid;
  std::array<std::uint32_t, 3> ctaid;
  std::array<std::uint32_t, 3> nctaid;
  /// Within the cluster, as ClusterLayout numbers them.
  std::uint32_t index;
  std::uint32_t dynamic_shared;
  std::byte* shared;
  /// Any address in this thread's stack.
  std::byte* stack;
  const std::atomic<bool>* stop;
  Block* block;
};

/// Of the thread or block that comes `index`th, with x varying fastest.
inline std::array<std::uint32_t, 3> coordinates(std::uint64_t index, const std::array<std::uint32_t, 3>& sizes) {
  return {static_cast<std::uint32_t>(index % sizes[0]), static_cast<std::uint32_t>(index / sizes[0] % sizes[1]),
          static_cast<std::uint32_t>(index / sizes[0] / sizes[1])};
}

using Operands = std::array<std::uint64_t, 4>;

/// The lanes that met at a warp operation, and what each brought.
struct Meeting {
  std::uint32_t mask = 0;
  std::array<Operands, warp_size> operands;

  bool has(unsigned lane) const { return (mask >> lane & 1) != 0; }
};

/// An instruction at which threads wait.
struct WaitPoint {
  std::string opcode;
  Location location;
  /// Of a warp operation: one lane's result.
  std::function<std::uint64_t(const Meeting&, unsigned lane)> result;
  /// As `__syncwarp` does.
  bool orders_lanes = false;
};

struct CompiledKernel {
  std::string name;
  /// Runs one thread if `needs_fibers`, and else the whole block.
  void (*entry)(ThreadState*, void** parameters) = nullptr;
  bool needs_fibers = false;
  std::uint64_t stack_size = 0;
  /// Where dynamic shared memory starts.
  std::uint64_t static_shared = 0;
  /// During a checked launch.
  Checker* checker = nullptr;
};

/// The blocks that run together. That is one, unless they form clusters and can wait for each other.
struct ClusterLayout {
  ClusterLayout(const CompiledKernel& kernel, const LaunchShape& shape);

  std::uint32_t threads() const { return blocks * thread_stride; }
  /// The coordinates in the grid of a cluster's block.
  std::array<std::uint32_t, 3> place_of(std::uint64_t cluster, std::uint32_t rank) const;

  std::array<std::uint32_t, 3> sizes = {1, 1, 1};
  /// How many clusters the grid has.
  std::array<std::uint32_t, 3> counts;
  std::uint32_t blocks = 1;
  /// From one block to the next.
  std::uint32_t thread_stride;
  std::uint64_t shared_stride;
};

class Block {
public:
  /// `stacks` has a part of the kernel's stack size for each thread, or just one if it needs no fibers.
  Block(const CompiledKernel& kernel, const LaunchShape& shape, void** parameters, const std::atomic<bool>& stop,
        const Mapping& stacks);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  /// Runs the cluster that comes `index`th. Returns the fault, if there is one.
  std::optional<Diagnostic> run(std::uint64_t index);

  // For the running thread:

  struct Votes {
    std::uint32_t yes = 0;
    std::uint32_t all = 0;
  };
  /// A `count` of zero stands for the whole block.
  Votes arrive(const WaitPoint& point, std::uint32_t barrier, std::uint32_t count, bool waits, bool vote);
  std::uint64_t meet(const WaitPoint& point, std::uint32_t mask, const Operands& operands);
  /// The lanes that are at this same point once no other lane of the warp can move.
  std::uint32_t active_mask(const WaitPoint& point);
  /// Waits for the rest of the warpgroup, and orders no accesses.
  void meet_warpgroup(const WaitPoint& point);
  void arrive_in_cluster();
  void wait_for_cluster(const WaitPoint& point);
  /// From an address in any block's shared memory to the same place in that of the block `rank`.
  std::int64_t distance_to_block(std::uint64_t address, std::uint32_t rank, const WaitPoint& point);
  const LaunchShape& shape() const { return shape_; }
  AsyncCopies& copies();
  BulkStores& bulk_stores();
  std::uint64_t shared_start() const { return reinterpret_cast<std::uintptr_t>(shared_.part(0)); }
  /// How far from shared_start() these bytes start. It is a fault if they are elsewhere or misaligned.
  std::uint32_t find_in_shared(std::uint64_t address, std::uint64_t bytes, std::uint64_t align, const WaitPoint& point);
  /// By their place in shared memory.
  std::map<std::uint32_t, Mbarrier>& mbarriers() { return mbarriers_; }
  /// An mbarrier has changed, so those who poll it are not stuck.
  void note_progress() { has_progressed_ = true; }

  // Each lets the other threads run:
  /// Before an access to memory that another block may change.
  void yield();
  void sleep();
  /// After a test of an mbarrier has failed.
  void poll(const WaitPoint& point, std::uint32_t mbarrier);

  [[noreturn]] void exit_thread();
  /// A fiber is never unwound, so whatever owns memory must be gone before it is left. `describe` returns the Note.
  template <class Describe> [[noreturn]] void fault(const Describe& describe) {
    record_fault(describe());
    abandon();
  }
  /// Leaves the block, after a fault elsewhere or an interrupt.
  [[noreturn]] void abandon();
  /// From a signal handler.
  [[noreturn]] void fault_at(const void* address);

  Checker* checker() const { return kernel_.checker; }
  bool is_shared(std::uint64_t address) const { return shared_.contains(address); }
  bool is_local(std::uint64_t address) const { return stacks_.contains(address); }
  /// Whether a fiber of this block is running on the calling thread, and which block.
  static Block* running();

private:
  struct Fiber;
  struct Barrier {
    std::uint32_t warps = 0;
    std::uint32_t expected_warps = 0;
    Votes votes;
  };

  /// One block of the cluster.
  struct Member {
    std::span<Fiber> fibers;
    std::array<Barrier, 16> barriers;
    std::uint32_t live_threads = 0;
    std::uint32_t live_warps = 0;
  };

  void start(std::uint64_t index);
  Member& member_of(const Fiber& fiber);
  void finish_block(Member& member);
  void settle_cluster_barrier();
  bool run_warp(std::span<Fiber> warp);
  void resume(Fiber& fiber);
  void suspend();
  std::span<Fiber> warp_of(const Fiber& fiber);
  void settle_meeting(std::span<Fiber> warp, std::uint32_t mask);
  bool settle_stalled(std::span<Fiber> warp);
  void settle_barriers(Member& member);
  std::optional<Diagnostic> find_split(const Member& member, std::uint32_t barrier) const;
  Diagnostic describe_fault(const std::string& what, const Location& location) const;
  void record_fault(const Note& fault) { fault_ = describe_fault(fault.text, fault.location); }
  Diagnostic describe_deadlock() const;

  const CompiledKernel& kernel_;
  const LaunchShape& shape_;
  void** parameters_;
  const std::atomic<bool>& stop_;
  const ClusterLayout layout_;
  std::vector<Fiber> fibers_;
  std::vector<Member> members_;
  const Mapping& stacks_;
  Mapping shared_;

  Fiber* current_ = nullptr;
  void* scheduler_ = nullptr;
  /// Of the cluster's barrier: how often it has completed, and how many threads it still waits for.
  std::uint32_t cluster_phase_ = 0;
  std::uint32_t cluster_arrivals_lacking_ = 0;
  /// How many threads of each wait for the rest.
  std::vector<std::uint32_t> warpgroups_;
  std::map<std::uint32_t, Mbarrier> mbarriers_;
  /// In this round of turns.
  bool has_progressed_ = false;
  std::uint32_t live_threads_ = 0;
  bool abandoned_ = false;
  std::optional<const void*> bad_address_;
  std::optional<Diagnostic> fault_;
};

} // namespace ferrule::cpu
