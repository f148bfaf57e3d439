// What a register or a variable holds before it is written: any value, but the same at each use.
//
// LLVM's `undef` will not do for that. It may be 0 in `i < 4` and 9 in `y[i]`, and a choice between it and 2 is 2.
#pragma once

#include <llvm/IR/IRBuilder.h>

namespace ferrule {

inline llvm::Value* create_arbitrary(llvm::IRBuilderBase& ir, llvm::Type* type) {
  return ir.CreateFreeze(llvm::PoisonValue::get(type));
}

inline bool is_arbitrary(const llvm::Value* value) {
  const auto* frozen = llvm::dyn_cast<llvm::FreezeInst>(value);
  return llvm::isa<llvm::UndefValue>(frozen != nullptr ? frozen->getOperand(0) : value);
}

/// Gives a variable of a fixed size arbitrary contents.
void fill_variable(llvm::IRBuilderBase& ir, llvm::AllocaInst& variable);

/// Whether it is what fill_variable() has put into a variable, and not into the padding of a struct or a register.
bool is_unwritten_variable(const llvm::Value* value);
/// Of such a value. It may be empty.
llvm::StringRef variable_name_of(const llvm::Instruction& unwritten);

} // namespace ferrule
