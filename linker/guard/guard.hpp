// A check in the kernel for each obligation on bounds that was not discharged.
#pragma once

#include "linker/checks/index_check.hpp"
#include "linker/checks/obligations.hpp"

namespace ferrule {

/// `copy` is the kernel's InlinedCopy, and `proof` what the prover made of its bounds. With the checks in it, the copy
/// becomes the kernel's code. A kernel that has code already keeps it if there is nothing to check. Returns how its
/// bounds stand then.
Outcome guard_kernel(Program& program, LinkedFunction& kernel, const CheckedFunction& copy, const Outcome& proof,
                     llvm::ArrayRef<IndexCheck> index_checks);

} // namespace ferrule
