// Turns integer arithmetic on addresses back into a base pointer plus an offset.
#pragma once

#include <llvm/IR/PassManager.h>

namespace ferrule {

/// Returns whether it changed anything.
bool recover_pointers(llvm::Function& function);

struct RecoverPointersPass : llvm::PassInfoMixin<RecoverPointersPass> {
  static llvm::PreservedAnalyses run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);
};

} // namespace ferrule
