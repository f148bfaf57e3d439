// The checks of a merged module. This is the only place where verdicts are written.
#pragma once

#include "linker/program/program.hpp"

namespace ferrule {

/// Gives each listed function its verdicts, and completes its contract.
void check_program(Program& program);

/// What was guarded in a kernel is proved if the optimiser has shown that none of its checks can fail.
void credit_removed_checks(const Program& program, Module& module);

} // namespace ferrule
