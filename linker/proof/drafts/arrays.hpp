// The part of a kernel's draft contract that its accesses can tell: the shapes of its arrays.
#pragma once

#include "linker/analysis/checked_function.hpp"

namespace ferrule::proof {

/// The function's contract, with the extents, strides and alignments that its accesses need, and a `requires` for each
/// size that they take to be a multiple of something. All of it is a guess, and what has none stays `?`.
Contract guess_arrays(const CheckedFunction& function);

} // namespace ferrule::proof
