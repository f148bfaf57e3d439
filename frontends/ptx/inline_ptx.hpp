// Lifts the inline PTX in LLVM IR, so that analyses and the optimiser see through it.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule::ptx {

/// The tile frontend arranges its mbarriers, bulk copies and `wgmma` in statements that must reach ptxas whole.
enum class Pipelines : bool { Kept, Lifted };

/// Assembly that cannot stand alone, or that holds an unknown instruction, stays exactly as it is.
void lift_inline_ptx(llvm::Function& function, Pipelines pipelines);

} // namespace ferrule::ptx
