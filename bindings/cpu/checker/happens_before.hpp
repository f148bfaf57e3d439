// Follows which accesses of a launch are ordered before which, by the rules of PTX's memory model.
//
// A checked launch runs on one core, so one counter can stamp every access with a time. Each thread has a vector clock,
// whose entry "X: t" says that all that X did before time t happens before what the thread does next. X is a thread, a
// warp or a whole block, so a barrier adds one entry and not a thousand.
//
//   block 0    data = 1;    __threadfence();    flag = 1;
//   block 1    while (flag == 0) {}    __threadfence();    use(data);
//
// The first fence takes a snapshot of its thread's clock, as `released`. The volatile store publishes that at the flag.
// The load that finds it there adds it to its own thread's `observed`, and the second fence joins that into the clock.
// An atomic with `.release` or `.acquire` does both steps of its side at once. All of this is kept twice, for the block
// and for the device, and a fence or an atomic of block scope moves only the first.
//
// An asynchronous access belongs to no thread, but to a *channel*: a queue of one thread, warpgroup or mbarrier. Clocks
// have entries for channels too. A wait for a group adds one to its own thread's clock, with the time at which the
// group was committed. An mbarrier collects the clocks of those who arrive, and an entry for each channel that signals
// it, and hands them to whoever sees the phase end. Until then nothing comes after the access, not even its own thread:
//
//   thread 0    cp.async s[0]    barrier    wait_all             barrier
//   thread 1                                read s[0]: races                 read s[0]: ordered
//
// Two idioms that PTX's rules do not cover are accepted, since much CUDA code relies on them:
//
// - A barrier shares `released` and `observed`, so the fence and the flag may be in different threads of a block.
// - An atomic that counts, after a fence, also acquires. That is the "last block done" reduction, which has no second
//   fence.
#pragma once

#include "bindings/cpu/checker/access_site.hpp"
#include "bindings/cpu/checker/vector_clock.hpp"
#include "frontends/ir/opcodes.hpp"

#include <map>

namespace ferrule::cpu {

/// A thread of the grid: its block's index, and in the low bits its own. Here a cluster counts as one block.
using ThreadId = std::uint64_t;
constexpr unsigned thread_bits = 14;
constexpr ThreadId thread_id(std::uint64_t block, std::uint32_t thread) { return block << thread_bits | thread; }
constexpr std::uint64_t block_of(ThreadId thread) { return thread >> thread_bits; }
constexpr std::uint32_t index_in_block(ThreadId thread) { return thread % (1U << thread_bits); }

using Channel = std::uint32_t;
/// `mbarrier` is the place in shared memory of the one that a bulk load signals.
Channel channel_of(Queue queue, std::uint32_t thread, std::uint32_t mbarrier = 0);

/// A `thread` is an index in the running block. Blocks run one after another.
class HappensBefore {
public:
  explicit HappensBefore(std::uint32_t threads_per_block) : threads_(threads_per_block) {}

  void start_block(std::uint64_t block);
  /// The time of an access that begins now. That of an asynchronous one also tells its channel, which else is zero.
  Time stamp(Channel channel) const;

  /// Whether what `earlier` did at `time` happens before what `thread` does now.
  bool precedes(ThreadId earlier, Time time, std::uint32_t thread) const;
  /// Whether that time lies before the running block's last barrier for all threads, or before its start.
  bool is_before_last_barrier(Time time) const;
  /// Whether a `fence.proxy.async` lies between what a thread of this block did at `time` and what `thread` does now.
  bool is_fenced(std::uint32_t earlier, Time time, std::uint32_t thread) const;

  /// A warp has reached a barrier. It acquires only if it `waits`.
  void arrive(std::uint32_t barrier, std::uint32_t warp, bool waits);
  void complete_barrier(std::uint32_t barrier);
  void synchronize_warp(std::uint32_t warp, std::uint32_t lanes);

  void commit(std::uint32_t thread, Channel channel);
  /// For all but the newest `left` groups.
  void wait(std::uint32_t thread, Channel channel, std::uint64_t left);

  /// The present phase comes after what the thread has done, and after what `channel` has begun unless that is zero.
  void signal(std::uint32_t thread, std::uint32_t mbarrier, Channel channel);
  void end_phase(std::uint32_t mbarrier);
  void observe_phase(std::uint32_t thread, std::uint32_t mbarrier);

  void fence_async_proxy(std::uint32_t thread) { threads_[thread].fenced = snapshot(thread); }
  void fence(std::uint32_t thread, Ordering ordering);
  /// The two sides of an atomic. A write that `is_update` keeps what others have published there: a release sequence.
  void read_atomically(std::uint32_t thread, std::uint64_t address, std::uint64_t bytes, Ordering ordering);
  void write_atomically(std::uint32_t thread, std::uint64_t address, std::uint64_t bytes, Ordering ordering,
                        bool is_update);

  /// With no fence at all, a thread that has read a word atomically comes after the atomic writes to that word so far.
  /// So the thread that takes a counter's last ticket may reset it with a plain store.
  void observe_word(std::uint32_t thread, std::uint64_t word);
  bool has_observed(std::uint32_t thread, std::uint64_t word, Time written) const;

private:
  struct ScopedClocks {
    VectorClock block;
    VectorClock device;

    void join(const ScopedClocks& other);
  };
  struct ThreadClocks {
    VectorClock clock;
    ScopedClocks released;
    ScopedClocks observed;
    /// What the copy engine and `wgmma` are sure to see.
    VectorClock fenced;

    void join(const ThreadClocks& other);
  };
  /// What an atomic read of one location gets.
  struct Published {
    std::uint64_t bytes = 0;
    /// The last to write it. `clocks.block` is for that thread's block only.
    ThreadId writer = 0;
    ScopedClocks clocks;
  };
  struct Barrier {
    ThreadClocks joined;
    /// An entry for each warp that has arrived.
    VectorClock arrivals;
    std::vector<std::uint32_t> waiting_warps;
  };

  struct Phases {
    ThreadClocks present;
    ThreadClocks ended;
  };

  /// The thread's clock with an entry for all that it has done itself.
  VectorClock snapshot(std::uint32_t thread);
  template <class Visit> void for_each_lane(std::uint32_t warp, std::uint32_t lanes, Visit visit);

  Time now_ = 0;
  Time last_barrier_ = 0;
  std::uint64_t block_ = 0;
  std::vector<ThreadClocks> threads_;
  std::map<std::uint32_t, Barrier> barriers_;
  /// What all threads had at the last barrier.
  VectorClock common_;
  /// When each was committed that its thread has not yet waited for.
  std::map<std::pair<std::uint32_t, Channel>, std::vector<Time>> groups_;
  std::map<std::uint32_t, Phases> mbarriers_;
  /// By address.
  std::map<std::uint64_t, Published> published_;
};

} // namespace ferrule::cpu
