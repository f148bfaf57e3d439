// Brings the checker's copy of a function into SSA form, without hiding anything that it does wrong.
#pragma once

#include <llvm/IR/PassManager.h>

namespace ferrule {

/// Turns local variables into values, folds constants and dead branches, and recovers pointers.
void normalise(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);

/// Of a normalised function: makes the offsets in a short loop of constant length constants, and its body certain.
void unroll_short_loops(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);

} // namespace ferrule
