// A worker takes an idle core (cores.hpp) for each iteration, and a thread that waits for
// its workers gives its own core back meanwhile. So a link for three architectures, each of which compiles ten inputs,
// never runs more compilers than there are cores, and the last architecture to finish gets all of them.
//
// LLVM's thread pool would let a waiting thread run the tasks of other loops, inside its own crash recovery.
#include "linker/program/parallel.hpp"

#include "frontends/context/cores.hpp"
#include "linker/program/crash_recovery.hpp"

#include <llvm/ADT/ScopeExit.h>

#include <atomic>
#include <thread>

namespace ferrule {

void parallel_for(std::size_t count, llvm::function_ref<void(std::size_t)> work) {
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
      acquire_core();
      if (const std::size_t number = next++; number < count) run(number);
      release_core();
    }
  };
  if (const std::size_t threads = std::min(count, count_cores()); threads <= 1) {
    while (next < count) run(next++);
  } else {
    release_core();
    const llvm::scope_exit resume([] { acquire_core(); });
    std::vector<std::jthread> workers;
    while (workers.size() + 1 < threads) workers.emplace_back(run_while_any_is_left);
    run_while_any_is_left();
  }
  for (const std::exception_ptr& failure : failures)
    if (failure) std::rethrow_exception(failure);
}

} // namespace ferrule
