// What the callers of a function need to know about it, once it has been checked.
#pragma once

#include "abi/contract.hpp"
#include "linker/analysis/usage.hpp"

namespace ferrule {

/// Who must call a function together: declared, or else inferred.
struct CollectiveNeeds {
  Convergence convergence = Convergence::None;
  std::optional<Shape> block;
  /// The function or the instruction that makes it so.
  Note cause;
  /// One of its barriers lies behind a branch that may split the block.
  bool may_split_barrier = false;
};

struct Summary {
  FunctionUsage usage;
  CollectiveNeeds collective;
  Verdicts verdicts;
  /// The verdict on races, if its arguments were all private to the calling thread.
  Verdict races_beyond_arguments;
  /// It does things that make sense only in a caller, such as following a pointer in a struct. So it is inlined there.
  bool needs_caller = false;
  bool has_errors = false;
};

using Summaries = llvm::DenseMap<const llvm::Function*, Summary>;

} // namespace ferrule
