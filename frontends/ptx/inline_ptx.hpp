// Lifts the inline PTX in LLVM IR, so that analyses and the optimiser see through it.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule::ptx {

/// Assembly that cannot stand alone, or that holds an unknown instruction, stays exactly as it is.
void lift_inline_ptx(llvm::Module& module);

} // namespace ferrule::ptx
