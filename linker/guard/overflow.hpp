// Writes the formula of an overflow check as code.
#pragma once

#include "linker/checks/overflow_check.hpp"
#include "linker/guard/hidden_parameters.hpp"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/IRBuilder.h>

namespace ferrule {

class OverflowTests {
public:
  /// `instructions` and `loops` are those of the code as it was proved.
  OverflowTests(llvm::ArrayRef<llvm::Instruction*> instructions, const llvm::LoopInfo& loops, HiddenParameters& hidden)
      : instructions_(instructions), loops_(loops), hidden_(hidden) {}

  /// Whether the offset fits, computed in front of the access. No check may have changed the control flow yet.
  llvm::Value* emit(const OverflowCheck& check);

private:
  llvm::Value* operand(llvm::IRBuilder<>& ir, const OverflowCheck::Step& step);
  llvm::Value* counter_of(llvm::BasicBlock& header);

  llvm::ArrayRef<llvm::Instruction*> instructions_;
  const llvm::LoopInfo& loops_;
  HiddenParameters& hidden_;
  llvm::DenseMap<const llvm::BasicBlock*, llvm::PHINode*> counters_;
};

} // namespace ferrule
