// Lets the tensor cores work while the threads do.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule {

/// Moves the wait at the end of a tile program's product down to where the result is needed, if that passes another
/// product or if another's wait has passed it. It must come after all optimisation.
void defer_wgmma_waits(llvm::Module& module);

} // namespace ferrule
