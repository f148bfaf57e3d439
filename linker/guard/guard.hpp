// A check in the kernel for each obligation on bounds that was not discharged.
#pragma once

#include "linker/checks/index_check.hpp"
#include "linker/checks/obligations.hpp"
#include "linker/checks/overflow_check.hpp"

namespace ferrule {

struct GuardResult {
  Outcome bounds;
  /// Some check cannot tell which of several arrays an address is meant for, and admits any of them.
  bool may_cross_arrays = false;
};

/// `copy` is the kernel's InlinedCopy, and `proof` what the prover made of its bounds. With the checks in it, the copy
/// becomes the kernel's code. A kernel that has code already keeps it if there is nothing to check.
GuardResult guard_kernel(Program& program, LinkedFunction& kernel, const CheckedFunction& copy, const Outcome& proof,
                         llvm::ArrayRef<IndexCheck> index_checks, llvm::ArrayRef<OverflowCheck> overflow_checks);

} // namespace ferrule
