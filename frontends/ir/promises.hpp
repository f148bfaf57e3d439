// Takes from a foreign input whatever it tells the optimiser without showing it.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule {

/// Refuses the names that the linker gives a meaning, and takes our descriptions off inline assembly. It comes before
/// the assembly is lifted, which describes it anew from its text.
void drop_private_marks(llvm::Module& module, const std::string& path);

/// Leaves the function only the attributes, metadata and flags that are known to be harmless, and the claims that the
/// checks hold it to.
void drop_promises(llvm::Function& function);

/// Removes the claims on a function's parameters: `noalias`, `readonly` and `dereferenceable`.
void drop_claims(llvm::Function& function);

} // namespace ferrule
