// Loops that wait for an mbarrier. PTX has no instruction that blocks until a phase is complete, so code polls:
//
//   do { done = try_wait(barrier, parity); } while (!done);
//
// If a failed poll changes nothing and leads only to the same poll again, the loop is one blocking wait.
#pragma once

#include <llvm/Analysis/LoopInfo.h>

namespace ferrule {

/// Null unless the loop is such a wait. It may also sleep, read a clock, and trap after too long.
const llvm::Instruction* find_awaited_poll(const llvm::Loop& loop);

} // namespace ferrule
