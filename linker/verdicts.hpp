// What becomes of the verdicts once the checks have run.
#pragma once

#include "linker/program/program.hpp"

namespace ferrule {

void refuse_trusted(Program& program);

/// The listed functions, with no code yet.
Module describe_functions(const Program& program);

} // namespace ferrule
