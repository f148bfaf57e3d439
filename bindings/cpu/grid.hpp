// Spreads a launch's blocks over the cores.
#pragma once

#include "bindings/cpu/block.hpp"

#include <mutex>

namespace ferrule::cpu {

unsigned core_count();

/// Throws the first fault. Setting `stop` ends the launch early, and a fault sets it too. One runs at a time.
void run_grid(const CompiledKernel& kernel, const LaunchShape& shape, void** parameters, std::atomic<bool>& stop,
              std::recursive_mutex& setup);

/// In a forked child: gives back the signal handlers that another thread's grid had borrowed.
void abandon_grid();

} // namespace ferrule::cpu
