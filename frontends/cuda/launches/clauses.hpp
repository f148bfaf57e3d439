// From a launch in host code to the clauses of a contract.
#pragma once

#include "abi/contract.hpp"
#include "frontends/cuda/launches/interpreter.hpp"

namespace ferrule::host {

/// Adds to `contract`, which has the kernel's parameters. Its expressions get names, but no slots.
void add_launch_clauses(Contract& contract, const Launch& launch, const Values& values);

} // namespace ferrule::host
