// The count of idle cores, which all threads of the process share. A thread holds a core while it works, or while a
// child process works for it. The main thread starts with one.
#pragma once

#include <cstddef>

namespace ferrule {

/// Those of the affinity mask, so `taskset` limits them.
std::size_t count_cores();

/// Waits until a core is idle.
void acquire_core();
void release_core();

/// Cores beyond the thread's own, for a child process that can use several.
class SpareCores {
public:
  SpareCores() = default;
  ~SpareCores() { resize(0); }
  SpareCores(const SpareCores&) = delete;
  SpareCores& operator=(const SpareCores&) = delete;

  /// Takes idle cores or gives some back, without waiting. Returns how many it then holds, which is at most `wanted`.
  std::size_t resize(std::size_t wanted);

private:
  std::size_t held_ = 0;
};

} // namespace ferrule
