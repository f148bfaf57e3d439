// `ld.global.nc`, `__ldg` and `!invariant.load` promise that nothing writes the memory while the kernel runs.
#pragma once

#include "linker/analysis/behaviour.hpp"

namespace ferrule {

/// The non-coherent loads of foreign code whose memory the function, or its callers, may write.
std::vector<const llvm::Instruction*> find_false_noncoherent_loads(const CheckedFunction& function,
                                                                   const Behaviour& behaviour);

/// Makes a plain load of one.
void make_coherent(llvm::Instruction& load);

} // namespace ferrule
