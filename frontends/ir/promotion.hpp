// LLVM's SROA, kept linear on long straight-line code.
#pragma once

#include <llvm/Transforms/Scalar/SROA.h>

namespace ferrule {

class PromoteVariablesPass : public llvm::PassInfoMixin<PromoteVariablesPass> {
public:
  explicit PromoteVariablesPass(llvm::SROAOptions options) : options_(options) {}
  llvm::PreservedAnalyses run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) const;

private:
  llvm::SROAOptions options_;
};

} // namespace ferrule
