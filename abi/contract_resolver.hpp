// The step after parsing: what each name in a contract means, and whether its clauses make sense.
#pragma once

#include "abi/contract.hpp"

namespace ferrule {

/// Gives each Name its slot, folds constants in, and throws what is wrong. May be repeated.
void resolve_names(Contract& contract);

} // namespace ferrule
