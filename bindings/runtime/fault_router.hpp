// Takes each failed check to the launch that caused it, or on a GPU to that launch's stream.
#pragma once

#include "abi/support/diagnostic.hpp"
#include "bindings/runtime/backend.hpp"

#include <algorithm>
#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <pthread.h>

namespace ferrule {

/// A stream that has launched a kernel which can fault, and the threads that did so.
struct LaunchSource {
  StreamId stream;
  std::vector<pthread_t> threads;

  bool has_thread(pthread_t thread) const { return std::ranges::find(threads, thread) != threads.end(); }
};

class FaultRouter {
public:
  /// The fault record of one loaded copy of an image.
  struct Record {
    std::uint64_t address = 0;
    /// The streams whose kernels may have written it since it was last read.
    std::vector<LaunchSource> sources;
    /// Launches that have chosen it, but are not in their stream yet.
    std::atomic<int> launching = 0;
  };
  /// Of one image, by copy.
  using Records = std::vector<Record>;

  /// `mutex` is to protect its state, and is never held while a kernel is waited for.
  FaultRouter(Backend& backend, std::recursive_mutex& mutex);

  /// Takes charge of the records of an image that has just been loaded. The result is valid until `remove`.
  Records& add(std::span<const std::uint64_t> addresses);
  /// The image's kernels must have finished. Their faults are kept.
  void remove(const Records& records);

  /// Calls `launch` with the index of the copy to run. On the CPU device it then throws that kernel's fault.
  template <class Launch> void route(Records& records, StreamHandle stream, Launch launch) {
    if (is_synchronous_) return run_and_raise(records, [&] { launch(0); });
    const std::unique_ptr<Record, void (*)(Record*)> chosen(&choose(records, stream),
                                                            [](Record* record) { --record->launching; });
    launch(chosen.get() - records.data());
  }

  /// True from when a check fails on a GPU until its fault is raised. It costs two loads.
  bool has_faults() const {
    return !is_synchronous_ && (std::atomic_ref(alarm_).load(std::memory_order_acquire) != 0 || has_reports_);
  }

  /// Before a launch: throws the faults of earlier kernels on this stream.
  void raise_own(StreamHandle stream);
  /// After a wait for the stream: throws its faults, and those that this thread has caused in work that it waited for.
  void raise_awaited(StreamHandle stream);
  /// Throws the faults of the sources that `is_wanted` picks, and those of graphs. Each is thrown once for each source.
  void raise_if(const std::function<bool(const LaunchSource&)>& is_wanted);

  /// In a forked child: forgets the kernel that another thread was running.
  void restart_after_fork();

private:
  struct Report {
    Diagnostic fault;
    const Records* image;
    /// Those that have yet to raise it.
    std::vector<LaunchSource> sources;
  };

  Record& choose(Records& records, StreamHandle stream);
  void drop_finished_sources(std::span<Record> records, StreamId launching);
  void run_and_raise(const Records& records, const std::function<void()>& run);
  void collect_reports();
  void report_fault(const Records& image, const Record& record);
  std::optional<Diagnostic> take_fault(const Record& record);
  void reset(const Record& record);

  Backend& backend_;
  bool is_synchronous_;
  /// A word in host memory, which a kernel sets when a check fails.
  std::uint32_t& alarm_;
  std::atomic<bool> has_reports_ = false;
  std::recursive_mutex& mutex_;
  /// On a synchronous device, held from the start of a kernel until its record is read.
  std::mutex running_;
  std::list<Records> images_;
  std::vector<Report> reports_;
};

} // namespace ferrule
