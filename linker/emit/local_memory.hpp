// The limit on what one thread keeps in local memory.
#pragma once

#include "abi/module.hpp"

namespace ferrule {

/// Once each image has its cubin, which says what its kernels need, whatever their language.
void check_local_memory(const Module& module);

} // namespace ferrule
