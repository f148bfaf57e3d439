// Gives Clang's IR for a CUDA C++ file the meaning that nvcc gives the file.
#pragma once

#include "frontends/cuda/options.hpp"

#include <llvm/IR/Module.h>

namespace ferrule {

void lower_as_nvcc(llvm::Module& module, const CudaOptions& options);

/// Clang puts a const table in constant memory, which has only 64 KB, and which serialises a warp's loads from
/// different addresses. nvcc does that only for __constant__.
void move_to_global_memory(llvm::GlobalVariable& table);

/// Applies -maxrregcount. Returns whether it changed a kernel.
bool limit_registers(llvm::Module& module, const CudaOptions& options);

} // namespace ferrule
