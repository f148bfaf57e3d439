// The checks of a merged module, and the verdicts that follow from them.
#pragma once

#include "linker/program/program.hpp"

namespace ferrule {

// ownership/check.cpp
/// Gives each listed function its verdicts, and completes its contract.
void check_ownership(Program& program);

// verdicts.cpp
void refuse_trusted(Program& program);
/// The reported functions, with no code yet.
Module describe_functions(const Program& program);
/// What was guarded in a kernel is proved if the optimiser has shown that none of its checks can fail.
void credit_removed_checks(const Program& program, Module& module);

} // namespace ferrule
