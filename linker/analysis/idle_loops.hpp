// Loops that may never end, and that ptxas could delete.
#pragma once

#include <llvm/IR/PassManager.h>

namespace ferrule {

/// The header of each. With `doubts_results`, also of those that only compute, since ptxas may find no use for that.
llvm::SmallVector<llvm::BasicBlock*, 1> find_idle_loops(llvm::Function& function,
                                                        llvm::FunctionAnalysisManager& analyses, bool doubts_results);

} // namespace ferrule
