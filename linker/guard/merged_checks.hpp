// What becomes of deferred accesses, during the optimiser's run and after it.
#pragma once

#include <llvm/IR/PassManager.h>

namespace ferrule {

/// Drops the check of each access that unrolling has put at a constant place inside its variable, and moves such
/// variables into registers.
struct FoldChecksPass : llvm::PassInfoMixin<FoldChecksPass> {
  static llvm::PreservedAnalyses run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);
};

/// Writes the checks of all that are left.
struct MergeChecksPass : llvm::PassInfoMixin<MergeChecksPass> {
  static llvm::PreservedAnalyses run(llvm::Module& module, llvm::ModuleAnalysisManager& analyses);
  static bool isRequired() { return true; } // NOLINT(readability-identifier-naming): LLVM asks by this name
};

} // namespace ferrule
