// Gives Clang's IR for a CUDA C++ file the meaning that nvcc gives the file.
#pragma once

#include "frontends/cuda/options.hpp"

#include <llvm/IR/Module.h>

namespace ferrule {

void lower_as_nvcc(llvm::Module& module, const CudaOptions& options);

/// Clang puts a const table in constant memory, where a warp's lookups take turns unless they are the same, and of
/// which there are 64 KB. nvcc does that only for __constant__.
void move_to_global_memory(llvm::GlobalVariable& table);

/// What -maxrregcount does. Returns whether it changed a kernel.
bool limit_registers(llvm::Module& module, const CudaOptions& options);

} // namespace ferrule
