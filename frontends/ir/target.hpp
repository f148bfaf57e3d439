// LLVM's NVPTX target.
#pragma once

#include "abi/architecture.hpp"
#include "abi/expression.hpp"

#include <llvm/IR/Module.h>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace ferrule {

/// An empty module with the target's triple and data layout.
std::unique_ptr<llvm::Module> create_module(llvm::StringRef name, llvm::LLVMContext& context);

/// What makes Clang compile device code for it, with the macros that nvcc defines. Clang has no family targets, and
/// ptxas may know newer GPUs than Clang does, so Clang may be told of an older architecture whose code runs there.
std::vector<std::string> clang_architecture_flags(Architecture architecture, bool is_device_side);

/// LLVM's name for the newest PTX that both it and the assembler know: "+ptx90".
std::string ptx_feature(int assembler_version);

std::unique_ptr<llvm::TargetMachine> create_target_machine(Architecture architecture, int assembler_version);

/// The sizes in an attribute such as "nvvm.reqntid". None if the kernel does not have it.
std::vector<Expression> sizes_in(const llvm::Function& kernel, llvm::StringRef attribute);

inline bool is_kernel(const llvm::Function& function) {
  return function.getCallingConv() == llvm::CallingConv::PTX_Kernel;
}

} // namespace ferrule
