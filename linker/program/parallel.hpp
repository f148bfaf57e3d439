// Loops whose iterations run on several threads. All loops of the process share its cores, also when they nest.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>

namespace ferrule {

/// Calls `work` with each number below `count`, starting the calls in order, and returns when all have ended. If some
/// throw, or crash inside LLVM, the caller sees the failure with the lowest number, whatever the order in time. So the
/// result is deterministic if each call writes only to a place of its own.
void parallel_for(std::size_t count, llvm::function_ref<void(std::size_t)> work);

} // namespace ferrule
