// Lets a run of accesses go without their checks, where one test shows that none is needed.
#pragma once

#include "linker/analysis/checked_function.hpp"

namespace ferrule {

/// An IndexCheck, as IR.
struct FastPath {
  llvm::Instruction* access;
  /// Each index, and the bound that it is to be under. The bound is at least as wide.
  std::vector<std::pair<llvm::Value*, llvm::Value*>> indices;
  /// Null, or a value that is `is_made_if` whenever the access is made.
  llvm::Value* mask = nullptr;
  bool is_made_if = true;
};

/// Copies the code around the accesses, and branches to the copy where their indices are in range. The accesses that
/// were given are then reached only if some index is not, and have yet to get their checks.
void add_fast_paths(const CheckedFunction& function, llvm::ArrayRef<FastPath> paths);

} // namespace ferrule
