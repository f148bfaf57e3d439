// LLVM reports some bad input by ending the process. This turns that into an error.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/IR/LLVMContext.h>

#include <stdexcept>

namespace ferrule {

/// Carries a crash from one thread to another, where the enclosing `run_with_crash_recovery` reports it as its own.
struct Crash : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Runs `work`, and passes its exceptions on. If LLVM gives up or crashes, returns its last words, and what `work` was
/// changing must never be touched again.
std::optional<std::string> run_with_crash_recovery(llvm::function_ref<void()> work);

/// Sends the errors that LLVM reports through `context` to `diagnostics`.
void forward_diagnostics(llvm::LLVMContext& context, Diagnostics& diagnostics);

} // namespace ferrule
