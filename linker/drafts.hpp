// Contracts for CUDA C++ kernels that have none, for `ferrule inspect` to print.
#pragma once

#include "linker/linker.hpp"
#include "linker/program/program.hpp"

namespace ferrule {

/// A partial link of the inputs, with drafts beside the user's contracts. It stops before the checks. One without
/// drafts gets no guards, which would change the code that is to be read.
using TrialLink =
    llvm::function_ref<void(llvm::ArrayRef<Contract> drafts, llvm::function_ref<void(Program&)> once_loaded,
                            llvm::function_ref<void(Program&)> once_merged)>;

/// Whether the loaded units have kernels to draft, and no contract for any.
bool needs_drafts(const Program& program);

/// With a `wanted` name, only for the kernels or the instance of that name.
Inspection draft_contracts(TrialLink link, const std::string& wanted);

} // namespace ferrule
