// Addresses of local variables that outlive their function. Inlining would hide them from the other checks.
#pragma once

#include <llvm/IR/Function.h>

namespace ferrule {

/// Of a normalised function: the instruction that returns the address of one of its variables, or stores it in memory
/// that is not its own. Null if there is none.
const llvm::Instruction* find_dangling_address(llvm::Function& function);

} // namespace ferrule
