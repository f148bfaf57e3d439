// Which functions and variables a piece of IR can reach.
#pragma once

#include <llvm/ADT/SetVector.h>
#include <llvm/IR/GlobalValue.h>

namespace ferrule {

using GlobalSet = llvm::SetVector<llvm::GlobalValue*>;

/// The roots, and whatever their bodies and initializers mention, transitively. `follow` may lead from a declaration to
/// its definition in another module.
GlobalSet reachable_from(llvm::ArrayRef<llvm::GlobalValue*> roots,
                         llvm::function_ref<llvm::GlobalValue*(llvm::GlobalValue&)> follow = nullptr);

/// An `extern __shared__` array without a size.
bool is_dynamic_shared(const llvm::GlobalValue& value);

/// 'table', or "dynamic shared memory".
std::string describe_variable(const llvm::GlobalValue& variable);

} // namespace ferrule
