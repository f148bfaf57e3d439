// Runs the threads of a replayed block, each until it must wait, and keeps their vector clocks.
//
// Whatever order it picks is one that a GPU may take, so what it finds can happen. A thread stops for good where the
// replay cannot tell what it does next, and then nothing is concluded from its absence.
#pragma once

#include "linker/proof/simulation/shadow_memory.hpp"

namespace ferrule::proof {

struct WaitingThread {
  const SyncEvent* event;
  unsigned thread;
  /// What its mbarrier still lacks.
  Integer arrivals = 0;
  Integer bytes = 0;
};

struct BlockOutcome {
  /// The first thread at each instruction, if none can move.
  std::vector<WaitingThread> deadlock;
  /// It uses an mbarrier that has not been initialised.
  std::optional<WaitingThread> uninitialised;
};

BlockOutcome run_block(ProofContext& context, ReplayedBlock& block, ShadowMemory& memory);

} // namespace ferrule::proof
