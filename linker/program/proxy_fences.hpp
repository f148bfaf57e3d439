// Keeps a bulk copy from overwriting shared memory that a load has not yet read.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule {

/// Whether add_proxy_fences() would add any.
bool lacks_proxy_fences(llvm::Module& module);
void add_proxy_fences(llvm::Module& module);

} // namespace ferrule
