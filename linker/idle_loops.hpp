// Loops that do nothing but wait for their condition.
#pragma once

#include <llvm/IR/Function.h>

namespace ferrule {

/// The header of each loop that has no effect and no result, and so would be deleted by ptxas.
llvm::SmallVector<llvm::BasicBlock*, 1> find_idle_loops(llvm::Function& function);

} // namespace ferrule
