// Whether PTX that goes to ptxas as it came means there what its lifted form meant to the checks.
#pragma once

#include "linker/ownership/subject.hpp"

namespace ferrule::ownership {

/// Of a function that has its verdicts. If so, its unit must be compiled from the lifted form instead.
bool may_differ_as_it_came(Subject& subject);

} // namespace ferrule::ownership
