// One semaphore counts the cores that are idle. A worker takes a core for each iteration, and a thread that waits for
// its workers gives its own core back meanwhile. So a link for three architectures, each of which compiles ten inputs,
// never runs more compilers than there are cores, and the last architecture to finish gets all of them.
//
// LLVM's thread pool would let a waiting thread run the tasks of other loops, inside its own crash recovery.
#include "linker/program/parallel.hpp"

#include "linker/program/crash_recovery.hpp"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/Support/Threading.h>

#include <atomic>
#include <condition_variable>
#include <thread>

namespace ferrule {
namespace {

class Cores {
public:
  /// Those of the affinity mask, so `taskset` limits them.
  const std::size_t count = llvm::hardware_concurrency().compute_thread_count();

  void acquire() {
    std::unique_lock lock(mutex_);
    released_.wait(lock, [&] { return idle_ != 0; });
    --idle_;
  }

  void release() {
    const std::scoped_lock lock(mutex_);
    ++idle_;
    released_.notify_one();
  }

private:
  std::mutex mutex_;
  std::condition_variable released_;
  /// The thread that starts the outermost loop has one.
  std::size_t idle_ = count - 1;
};

} // namespace

void parallel_for(std::size_t count, llvm::function_ref<void(std::size_t)> work) {
  static Cores cores;
  std::vector<std::exception_ptr> failures(count);
  const auto run = [&](std::size_t number) {
    try {
      if (auto last_words = run_with_crash_recovery([&] { work(number); })) throw Crash(*last_words);
    } catch (...) {
      failures[number] = std::current_exception();
    }
  };
  std::atomic<std::size_t> next = 0;
  const auto run_while_any_is_left = [&] {
    while (next < count) {
      cores.acquire();
      if (const std::size_t number = next++; number < count) run(number);
      cores.release();
    }
  };
  if (const std::size_t threads = std::min(count, cores.count); threads <= 1) {
    while (next < count) run(next++);
  } else {
    cores.release();
    const llvm::scope_exit resume([] { cores.acquire(); });
    std::vector<std::jthread> workers;
    while (workers.size() + 1 < threads) workers.emplace_back(run_while_any_is_left);
    run_while_any_is_left();
  }
  for (const std::exception_ptr& failure : failures)
    if (failure) std::rethrow_exception(failure);
}

} // namespace ferrule
