// An index that overflows can come round into its array again, where no guard sees it, and race with another thread's.
// But it seldom gets there in one step:
//
//   y[row * stride + column] = ...;      in 32 bits
//
// If the row before has not overflowed, this one's index is below 2^32. So it has not overflowed either, or else it is
// negative, and its check fails. By induction over the indices of blocks, threads and iterations, nothing overflows in
// a launch that has no fault. Only of such a launch is it claimed that it has no races.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

/// `in_bounds` has the accesses of `trace`, each taken to be inside its array. Those that
/// cannot have overflowed get offsets without wraps.
void rule_out_overflow(ProofContext& context, const Trace& trace, Trace& in_bounds);

} // namespace ferrule::proof
