// LLVM reports some bad input by ending the process. This turns that into an error.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/IR/LLVMContext.h>

namespace ferrule {

/// Runs `work`, and passes its exceptions on. If LLVM gives up or crashes, returns its last words, and what `work` was
/// changing must never be touched again.
std::optional<std::string> run_with_crash_recovery(llvm::function_ref<void()> work);

/// Sends the errors that LLVM reports through `context` to `diagnostics`.
void forward_diagnostics(llvm::LLVMContext& context, Diagnostics& diagnostics);

} // namespace ferrule
