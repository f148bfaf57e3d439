// Keeps tile code clear of a fault in ptxas.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule {

/// The last thing before code is generated.
void copy_lasting_wgmma_operands(llvm::Module& module);

} // namespace ferrule
