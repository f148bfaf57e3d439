// A contract's expressions as IR.
#pragma once

#include "abi/contract.hpp"

#include <llvm/IR/IRBuilder.h>

namespace ferrule {

struct ExpressionValue {
  /// An i64.
  llvm::Value* value;
  /// An i1: whether that is the exact integer, since no step left the range of an i64 or divided by zero.
  llvm::Value* is_exact;
};

/// Of an operator on numbers.
ExpressionValue emit_operator(llvm::IRBuilder<>& ir, Operator op, llvm::ArrayRef<ExpressionValue> operands);

/// `arguments` has a value for each of the contract's slots. Throws if the value is known only to the launcher.
ExpressionValue emit_expression(llvm::IRBuilder<>& ir, const Expression& expression, const Contract& contract,
                                llvm::ArrayRef<llvm::Value*> arguments);

} // namespace ferrule
