// The limit on what one thread keeps in local memory.
#pragma once

#include "abi/module.hpp"

namespace ferrule {

/// It reads each kernel's stack size from its cubin, and so runs after ptxas.
void check_local_memory(const Module& module);

} // namespace ferrule
