// Gives Clang's IR for a CUDA C++ file the meaning that nvcc gives the file.
#pragma once

#include "frontends/cuda/options.hpp"

#include <llvm/IR/Module.h>

namespace ferrule {

void lower_as_nvcc(llvm::Module& module, const CudaOptions& options);

/// What -maxrregcount does. Returns whether it changed a kernel.
bool limit_registers(llvm::Module& module, const CudaOptions& options);

} // namespace ferrule
