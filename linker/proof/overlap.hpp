// Whether two threads can reach the same bytes, in whatever order they run.
#pragma once

#include "linker/proof/other_thread.hpp"

namespace ferrule::proof {

/// The condition under which the first thread's access `a` and the other thread's `b` share a byte. Both are in bounds,
/// in one array or in two that may be the same.
Term overlap(const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other);

/// What follows from `overlap` where both accesses are made, in a form that is easier for the solver.
Term consequences_of_overlap(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b,
                             OtherThread& other);

/// Whether their addresses and path conditions alone show that two different threads never share a byte. It is the
/// cheap first question about a race, so false means only that this was not shown.
bool are_apart(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other);

/// Whether the two meet only within one block. It is asked only where a block's index has been divided by a size.
bool are_blocks_apart(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b, OtherThread& other);

} // namespace ferrule::proof
