#include "frontends/context/cores.hpp"

#include <llvm/Support/Threading.h>

#include <condition_variable>
#include <mutex>

namespace ferrule {
namespace {

struct Pool {
  std::mutex mutex;
  std::condition_variable released;
  std::size_t idle = count_cores() - 1;
};

Pool& pool() {
  static Pool only;
  return only;
}

} // namespace

std::size_t count_cores() {
  static const std::size_t count = llvm::hardware_concurrency().compute_thread_count();
  return count;
}

void acquire_core() {
  std::unique_lock lock(pool().mutex);
  pool().released.wait(lock, [] { return pool().idle != 0; });
  --pool().idle;
}

void release_core() {
  const std::scoped_lock lock(pool().mutex);
  ++pool().idle;
  pool().released.notify_one();
}

std::size_t SpareCores::resize(std::size_t wanted) {
  const std::scoped_lock lock(pool().mutex);
  const std::size_t available = pool().idle + held_;
  held_ = std::min(wanted, available);
  pool().idle = available - held_;
  pool().released.notify_all();
  return held_;
}

} // namespace ferrule
