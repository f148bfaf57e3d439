// Parameters that a guarded kernel gets after its own. The launch computes them from the arrays that it is given, so
// even an extent that the contract leaves open is checked.
#pragma once

#include "abi/contract.hpp"

#include <llvm/IR/Function.h>

namespace ferrule {

class HiddenParameters {
public:
  HiddenParameters(const Contract& contract, llvm::Function& body) : contract_(contract), body_(body) {}

  /// The value of one of the contract's expressions, as an integer of this type. Until `move_body()` it is a
  /// placeholder.
  llvm::Value* get(const std::string& expression, Scalar type = Scalar::I64);

  /// To follow the steps of the kernel's recipe.
  const Recipe& steps() const { return steps_; }

  /// Moves the code into a new function without a name, which has the parameters.
  llvm::Function* move_body(llvm::GlobalValue::LinkageTypes linkage);

private:
  const Contract& contract_;
  llvm::Function& body_;
  Recipe steps_;
  std::vector<llvm::Instruction*> placeholders_;
  std::map<std::string, llvm::Value*> by_text_;
};

} // namespace ferrule
