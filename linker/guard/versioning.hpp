// Lets a run of accesses go without their checks, where one test shows that none is needed.
#pragma once

#include "linker/analysis/checked_function.hpp"

#include <llvm/Transforms/Utils/ValueMapper.h>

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

/// More instructions than this between two accesses are not worth having twice.
constexpr std::size_t max_gap = 96;

/// Whether the threads of a warp may run different copies of it.
bool can_be_duplicated(const llvm::Instruction& instruction, const Effects& effects);

/// Code in blocks of its own, with one entry and one exit.
struct Isolated {
  llvm::BranchInst* entry;
  llvm::BasicBlock* exit;
  /// It is known at the entry.
  llvm::Value* holds;
};

/// The code from `first` up to `end`, which is reached whenever `first` is.
Isolated isolate(llvm::Instruction& first, llvm::Instruction& end, llvm::Value* holds);
/// Makes a copy that runs in its place if its condition holds.
void duplicate(const Isolated& region, llvm::ValueToValueMapTy& copies);

} // namespace ferrule
