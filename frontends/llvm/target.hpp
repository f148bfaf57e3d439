// LLVM's NVPTX target.
#pragma once

#include "abi/architecture.hpp"

#include <llvm/IR/Module.h>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace ferrule {

/// An empty module with the target's triple and data layout.
std::unique_ptr<llvm::Module> create_module(llvm::StringRef name, llvm::LLVMContext& context);

/// Whether LLVM can generate code for it.
bool is_known_architecture(Architecture architecture);

/// LLVM's name for the newest PTX that both it and the assembler know: "+ptx90".
std::string ptx_feature(int assembler_version);

std::unique_ptr<llvm::TargetMachine> create_target_machine(Architecture architecture, int assembler_version);

inline bool is_kernel(const llvm::Function& function) {
  return function.getCallingConv() == llvm::CallingConv::PTX_Kernel;
}

} // namespace ferrule
