// Where a thread is in its run, and what it has synchronised with so far.
//
// A point in a run is a tuple: the position of each loop around it and that loop's iteration, from the outside in, and
// then its own position. Positions ascend along every path through a loop's body, so comparing tuples gives program
// order. All threads pass a block's barrier at the same tuple, so it also tells on which side of a barrier any other
// thread's access lies:
//
//     for (k = 0; ...; ++k) {             position 1
//       copy_async(&tile[t], ...);        (1, k, 2)
//       commit();                         (1, k, 3)
//       wait_for_all_groups_but(1);       what was committed by (1, k - 1, 3) is now done
//       __syncthreads();                  (1, k, 5)
//       ... = tile[t + 1];                its last barrier is (1, k, 5)
//     }
//
// The load is after the copies of iteration k - 1, and not after those of iteration k.
//
// The state is ghost state: the executor merges it at joins and carries it around loops like any other value.
#pragma once

#include "linker/proof/smt/term.hpp"

#include <memory>

namespace ferrule::proof {

/// A value: a term for each lane of a vector or field of a struct.
using Lanes = llvm::SmallVector<Term, 1>;

/// Missing terms count as zeros. All zeros is the start.
using Time = Lanes;

Term is_before(Terms& terms, const Time& a, const Time& b);
Term is_same_time(Terms& terms, const Time& a, const Time& b);

/// What tells a thread that an access is over.
enum class Completion : std::uint8_t {
  // A wait for its group
  Copies,
  BulkReads,
  BulkWrites,
  Products,
  /// Nothing is needed: it is over when the next instruction starts.
  Now,
  /// The end of an mbarrier's phase.
  Phase,
  /// An ordinary store, as bulk copies and `wgmma` see it: a proxy fence.
  Fence,
};
constexpr std::size_t queue_count = 4;
constexpr bool is_grouped(Completion completion) { return completion < Completion::Now; }

struct SyncState {
  struct Groups {
    /// The last commits, newest first, as far back as a wait looks.
    llvm::SmallVector<Time, 0> committed;
    /// All that was started before this is over.
    Time done;

    bool operator==(const Groups&) const = default;
  };

  /// What the thread has done on one channel.
  struct Counts {
    Term arrivals;
    Term waits;
    /// In bytes.
    Term expected;
    Term delivered;
    /// Its `cp.async` before this hold up the phase of its next arrival.
    Time attached;

    bool operator==(const Counts&) const = default;
  };

  // The last of each. A block's barrier counts as a warp's too.
  Time block_barrier;
  Time warp_barrier;
  Time proxy_fence;
  std::array<Groups, queue_count> queues;
  std::vector<Counts> channels;

  bool operator==(const SyncState&) const = default;

  Groups& groups(Completion queue) { return queues[static_cast<std::size_t>(queue)]; }
  const Groups& groups(Completion queue) const { return queues[static_cast<std::size_t>(queue)]; }

  /// By channel.
  Lanes waits() const;

  /// Always in the same order.
  void for_each_term(llvm::function_ref<void(Term&, bool is_count)> visit);
  Lanes terms() const;
  SyncState substituted(Substitution& substitution) const;
};

/// When a thread does something, and its state just before.
struct Moment {
  Time time;
  std::shared_ptr<const SyncState> state;
  /// Its place among all that the trace records, from 1.
  std::uint32_t step = 0;

  /// The variables that count the iterations of the loops around it.
  Lanes counters() const;
};

Lanes substituted(Lanes lanes, Substitution& substitution);

} // namespace ferrule::proof
