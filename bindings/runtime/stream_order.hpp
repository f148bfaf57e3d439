// Makes work wait for earlier work on another stream of the same GPU, if the two conflict over a range of memory.
#pragma once

#include "bindings/runtime/backend.hpp"
#include "bindings/runtime/cuda_driver.hpp"

#include <deque>
#include <mutex>
#include <set>

namespace ferrule::cuda {

/// Each function needs the GPU's context to be current.
class StreamOrder {
  struct TrackedStream;
  struct Timeline;

public:
  explicit StreamOrder(Handle context);
  ~StreamOrder();

  /// Makes the stream wait for conflicting work. While this lives, the caller enqueues the work that has these uses.
  class Submission {
  public:
    Submission(StreamOrder& order, Handle stream, std::span<const MemoryUse> uses);
    ~Submission();
    Submission(const Submission&) = delete;
    Submission& operator=(const Submission&) = delete;

    bool is_captured() const { return is_captured_; }

  private:
    TrackedStream* tracked_;
    bool records_event_;
    bool is_captured_;
  };

  /// From `adopt` to `disown` the stream is known to exist, so it can be asked for an event at any time.
  void adopt(Handle stream);
  void disown(Handle stream);

  /// Waits for the stream, and forgets what it used.
  Status synchronize(Handle stream);
  Status synchronize_all();
  /// Waits for all submissions so far, and for no other work. Returns `not_ready` if a capture prevents some of that.
  Status finish_own_work();

  /// As Backend's.
  bool has_finished(StreamId stream);
  bool has_awaited(StreamId stream, StreamId other);

private:
  StreamId id_of(Handle stream) const;
  Timeline& timeline_of(std::optional<std::uint64_t> capture);
  TrackedStream& track(Timeline& timeline, Handle stream, std::uint64_t id, bool is_captured);
  TrackedStream* evict_idle_stream();
  void wait(TrackedStream& waiter, TrackedStream& other);

  Handle context_;
  std::mutex mutex_;
  /// The logical clock, which counts the submissions.
  std::uint64_t time_ = 0;
  std::set<Handle> adopted_;
  /// The first is for work that runs. The others are for the latest graph captures.
  std::deque<std::unique_ptr<Timeline>> timelines_;
};

} // namespace ferrule::cuda
