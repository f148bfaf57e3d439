// The state of one mbarrier.
//
// A phase ends when it has had all of its arrivals, and as many bytes have landed as were expected. Asynchronous work
// that is to signal the mbarrier waits in its queue, and is done only when a thread would otherwise have to wait:
//
//   arrive.expect_tx 512    no arrival is lacking, but 512 bytes are
//   cp.async.bulk 512       spoils its destination, and joins the queue
//   try_wait                fills the destination, which ends the phase
//
// So a thread that waits for the wrong stage or the wrong parity finds garbage every time.
#pragma once

#include "bindings/cpu/async_copies.hpp"
#include "bindings/cpu/bulk_copy.hpp"

#include <list>
#include <string>

namespace ferrule::cpu {

class Mbarrier {
public:
  /// For arrivals and for bytes.
  static constexpr std::int64_t max_count = (1 << 20) - 1;

  /// `offset` is its place in shared memory. `checker` may be null.
  Mbarrier(std::uint32_t offset, std::int64_t count, Checker* checker)
      : offset_(offset), checker_(checker), count_(count), lacking_(count) {}

  std::uint32_t offset() const { return offset_; }
  /// What `mbarrier.arrive` returns: the phase's parity in the lowest bit, and the arrivals that it lacks from bit 32.
  std::uint64_t state() const { return static_cast<std::uint64_t>(lacking_) << 32 | phase_ % 2; }
  /// Whether the phase has room for that many more arrivals.
  bool admits(std::int64_t arrivals);
  void arrive(std::int64_t arrivals);
  /// Later phases need that many fewer.
  void drop(std::int64_t arrivals) { count_ -= arrivals; }
  /// Negative for bytes that have landed.
  void expect(std::int64_t bytes);

  /// The caller describes the copy.
  BulkCopy& enqueue_copy(std::int64_t bytes) { return queue_.emplace_back(bytes).copy; }
  /// An arrival that follows the copies so far. Unless it `is_counted` in the mbarrier's count, it makes its own room.
  void enqueue_arrival(AsyncCopies& copies, bool is_counted);

  /// Whether the phase of that parity is the one before the present.
  bool has_ended(std::uint64_t parity);
  /// Whether a phase has ended while copies that it did not expect were in flight.
  bool has_ended_early() const { return has_ended_early_; }
  /// "the mbarrier at byte 64 of shared memory is in phase 2, and lacks 1 arrival"
  std::string describe() const;

private:
  /// A bulk copy, or else an arrival after the first `started` of `copies`.
  struct Signal {
    std::int64_t bytes = 0;
    BulkCopy copy;
    AsyncCopies* copies = nullptr;
    std::uint64_t started = 0;
  };

  void end_phase_if_complete();
  void work_off_queue();

  std::uint32_t offset_;
  Checker* checker_;
  std::int64_t count_;
  std::int64_t lacking_;
  std::int64_t bytes_ = 0;
  std::uint64_t phase_ = 0;
  std::list<Signal> queue_;
  std::int64_t queued_arrivals_ = 0;
  bool has_ended_early_ = false;
};

} // namespace ferrule::cpu
