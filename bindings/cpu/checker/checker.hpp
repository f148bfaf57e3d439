// Runs a checked launch, which looks for accesses out of bounds, races and reads of unwritten shared memory.
//
// Blocks run one after another, so a launch does the same each time, and it is run in several passes:
//
//   first     checks bounds, and gives the result. It also shows which global memory is written, and so can race
//   races     shows the accesses to that memory, and to shared memory, to a RaceDetector
//   trials    only if there were doubtful reads: those that race, or that find nothing written
//
// A doubtful read is a fault only if its value matters. In `v = s[t + 1]; y[t] = t < 63 ? v : 0` the last thread's does
// not. So a trial gives such reads other values, and they are reported if that changes the result.
#pragma once

#include "abi/fault.hpp"
#include "bindings/cpu/block.hpp"
#include "bindings/cpu/checker/launch_memory.hpp"
#include "bindings/cpu/checker/race_detector.hpp"
#include "bindings/cpu/checker/undo_log.hpp"
#include "bindings/cpu/heap.hpp"

namespace ferrule::cpu {

class Checker {
public:
  Checker(const std::string& kernel, const LaunchShape& shape, const ClusterLayout& cluster, LaunchMemory memory);

  /// Throws KernelFault. `launch` runs the whole grid, and is called several times. Memory ends as the first call left
  /// it. If that call fills the image's fault `record`, which may be null, that fault is left for the runtime to raise.
  void run(const FaultRecord* record, const std::function<void()>& launch);
  /// Its output has been printed already.
  bool is_repeating() const { return pass_ != Pass::First; }
  RepeatableHeap& heap() { return heap_; }

  // For the block's scheduler:
  void start_block(std::uint64_t index, std::span<std::byte> shared);
  void arrive(std::uint32_t barrier, std::uint32_t warp, bool waits);
  void complete_barrier(std::uint32_t barrier);
  void synchronize_warp(std::uint32_t warp, std::uint32_t lanes);

  // For the running thread:
  /// Returns the address to use instead. `variable` is where the site's variable starts, and `mbarrier` is as for
  /// `channel_of`.
  std::uint64_t before(ThreadState& thread, const AccessSite& site, std::uint64_t address, std::uint64_t bytes,
                       std::uint64_t variable, std::uint32_t mbarrier = 0);
  /// Follows each store that is not atomic.
  void after_store();
  void fence(const ThreadState& thread, Ordering ordering);
  void fence_async_proxy(const ThreadState& thread);
  void commit(const ThreadState& thread, Queue queue);
  void wait(const ThreadState& thread, Queue queue, std::uint64_t left);
  /// An arrival, or else work in `queue` that will signal the mbarrier.
  void signal(const ThreadState& thread, std::uint32_t mbarrier, Queue queue = Queue::None);
  void end_phase(std::uint32_t mbarrier);
  void observe_phase(const ThreadState& thread, std::uint32_t mbarrier);

private:
  static constexpr std::size_t max_bytes = 32;

  enum class Pass : std::uint8_t { First, Races, Trial };

  struct Access {
    const AccessSite* site;
    std::uint32_t thread;
    std::uint64_t address;
    std::uint64_t bytes;
    Channel channel;
  };
  /// Identifies a read of one word from pass to pass: by its instruction, thread, epoch and word.
  using ReadKey = std::tuple<const AccessSite*, ThreadId, std::uint32_t, std::uint64_t>;
  /// Why its bytes are doubtful, with a bit for each.
  struct Doubt {
    std::uint8_t racing = 0;
    std::uint8_t unwritten = 0;
  };
  /// An instruction with doubtful reads, and the error to report if they matter.
  struct Suspect {
    const AccessSite* site;
    bool races;
    Diagnostic fault;
  };

  bool repeats_result(Pass pass, const std::function<void()>& launch);
  void find_races(const std::function<void()>& launch);

  void check_bounds(ThreadState& thread, const AccessSite& site, std::uint64_t address, std::uint64_t bytes,
                    std::uint64_t variable) const;
  bool is_shared(std::uint64_t address) const { return address - address_of(shared_.data()) < shared_.size(); }
  void advance_epochs(std::uint32_t warp, std::uint32_t lanes);

  template <class Visit> void for_each_word(const Access& access, Visit visit) const;
  std::uint32_t unwritten_bytes(std::uint64_t word, const WordAccess& read) const;
  void show_to_detector(const Access& access);
  void doubt(std::uint64_t word, const WordAccess& read, const Race* race);
  ReadKey key_of(std::uint64_t word, const WordAccess& read) const;
  std::uint64_t falsify(const Access& access);

  std::string spell_place(std::uint64_t address) const;
  std::string spell_thread(ThreadId thread) const;
  Diagnostic describe(const Race& race) const;

  std::string kernel_;
  const LaunchShape& shape_;
  ClusterLayout cluster_;
  LaunchMemory memory_;
  UndoLog undo_log_;
  RepeatableHeap heap_;
  Pass pass_ = Pass::First;
  std::uint64_t accesses_ = 0;
  std::uint64_t most_accesses_ = ~std::uint64_t{0};

  // Of the running block:
  std::uint64_t block_ = 0;
  std::span<std::byte> shared_;
  std::vector<bool> is_written_;
  /// How often each thread has synchronised. Two of its reads in one epoch race with the same writes.
  std::vector<std::uint32_t> epochs_;

  // Of the pass that finds races:
  std::optional<RaceDetector> detector_;
  std::optional<Access> unfinished_store_;
  std::vector<Suspect> suspects_;
  std::map<ReadKey, Doubt> doubts_;

  // Of a trial: the instruction whose doubtful reads are changed, or null for all, and what they then find.
  const AccessSite* on_trial_ = nullptr;
  std::byte filler_{};
  alignas(max_bytes) std::array<std::byte, max_bytes> falsified_{};
};

} // namespace ferrule::cpu
