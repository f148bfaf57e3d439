// The passes between the checks and code generation. They tell LLVM only what the checks have established.
#pragma once

#include "linker/program/program.hpp"

namespace ferrule {

// assumptions.cpp
/// Withdraws the assumptions that were not proved, and gives unwritten variables the values that the proofs took.
void settle_assumptions(Program& program);
/// After that: whether a verdict on bounds rests on the function's code.
bool is_relied_on(const llvm::Function& function);

// parameter_attributes.cpp
void promise_ownership(Program& program);

// launch_shapes.cpp
void promise_launch_shapes(Program& program);

// optimise.cpp
/// Removes what the kernels do not reach, and inlines and optimises the rest.
void optimise(Program& program);

// local_atomics.cpp
void steer_local_atomics(Program& program);

// idle_loops.cpp
void keep_idle_loops(Program& program);

// narrowing.cpp
void narrow_indices(Program& program);

// fault_reports.cpp
/// Takes out the body that a compiled unit carries for other linkers.
void reclaim_fault_reports(Program& program);
void expand_fault_reports(Program& program);

} // namespace ferrule
