// Keeps a skipped load from making a loop endless.
#pragma once

#include "linker/analysis/checked_function.hpp"

#include <llvm/IR/IRBuilder.h>

namespace ferrule {

class EndlessLoops {
public:
  /// It must be made before any check changes the code.
  explicit EndlessLoops(const CheckedFunction& kernel);

  bool depend_on(const llvm::Instruction& load) const { return loops_.contains(&load); }
  /// `ir` points to where the check of `load` has failed.
  void note_failure(llvm::IRBuilder<>& ir, const llvm::Instruction& load);

private:
  void limit_iterations(llvm::BasicBlock& header);

  llvm::Function& kernel_;
  /// For each load, the headers of the loops whose end depends on it.
  llvm::DenseMap<const llvm::Instruction*, llvm::SmallVector<llvm::BasicBlock*, 1>> loops_;
  llvm::DenseSet<const llvm::BasicBlock*> limited_;
  /// No other thread can wait for one that has left.
  bool may_threads_leave_ = true;
  /// Whether such a load has failed, as 0 or 1, and the iterations since.
  llvm::AllocaInst* has_failed_ = nullptr;
  llvm::AllocaInst* iterations_ = nullptr;
};

} // namespace ferrule
