// Checks a contract's `assume` clauses against the contents of the arrays.
#pragma once

#include "bindings/runtime/bound_arguments.hpp"

namespace ferrule {

/// The arrays are in host memory. Refuses the launch, naming the first element at fault.
void check_assumptions(const LaunchPlan& plan, const BoundArguments& bound, std::span<const Argument> arguments);

} // namespace ferrule
