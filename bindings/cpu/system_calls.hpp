// What a GPU's driver provides to kernels: vprintf, __assertfail, malloc and free.
#pragma once

#include "bindings/cpu/host_machine.hpp"

namespace ferrule::cpu {

void define_system_calls(llvm::Module& module, HostMachine& machine);

} // namespace ferrule::cpu
