// A forked child has only the thread that forked, but every lock as the other threads left it.
//
// So all that a child may use, which is the modules' tables and the CPU device, changes only under one lock that `fork`
// waits for. No kernel runs under it, so `fork` never waits for a kernel: the child resets the locks that those hold.
// GPUs keep locks of their own, since CUDA does not work in the child of a process that has started it.
#pragma once

#include <mutex>

namespace ferrule {

/// A thread that holds it must not wait for a kernel, or call the CUDA driver.
std::recursive_mutex& setup_mutex();

} // namespace ferrule
