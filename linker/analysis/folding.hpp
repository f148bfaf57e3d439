// What a value or a branch comes to, given constants for some of what it depends on.
#pragma once

#include "frontends/ir/space.hpp"

#include <llvm/ADT/DenseMap.h>
#include <llvm/IR/Instructions.h>

namespace ferrule {

/// Null stands for what is no constant. Folding adds what it finds.
using KnownConstants = llvm::DenseMap<const llvm::Value*, llvm::Constant*>;

llvm::Constant* fold(llvm::Value* value, KnownConstants& known, int depth = 0);

/// Nothing unless it is `isspacep`. A block's own shared memory is part of its cluster's.
std::optional<Space> space_tested_by(const llvm::Instruction& instruction);

/// Null for a block that does not branch.
llvm::Value* condition_of(const llvm::BasicBlock& block);
/// Null unless the block's condition is a constant.
const llvm::BasicBlock* chosen_successor(const llvm::BasicBlock& block, KnownConstants& known);

} // namespace ferrule
