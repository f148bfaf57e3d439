// What the launcher has checked of a foreign kernel's launch, told to the optimiser.
#pragma once

#include "abi/contract.hpp"

#include <llvm/IR/PassManager.h>

namespace ferrule::optimiser {

/// Bounds the kernel's integer parameters, and notes the bounds of its grid for `fold_launch_shape`.
void promise_ranges(llvm::Function& kernel, const Contract& contract);

/// Bounds what a kernel reads of its thread's and block's place. It runs again as callees are inlined.
bool fold_launch_shape(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);

} // namespace ferrule::optimiser
