// Works around a bug in ptxas that affects tile code.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule {

/// It must run last before code generation.
void copy_lasting_wgmma_operands(llvm::Module& module);

} // namespace ferrule
