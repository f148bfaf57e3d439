// A device function's contract expressions as IR.
#pragma once

#include "abi/contract.hpp"

#include <llvm/IR/IRBuilder.h>

namespace ferrule {

/// An i64. `arguments` are the function's logical ones. Throws if the value is known only at a launch.
llvm::Value* emit_expression(llvm::IRBuilder<>& ir, const Expression& expression, const Contract& contract,
                             llvm::ArrayRef<llvm::Value*> arguments);

} // namespace ferrule
