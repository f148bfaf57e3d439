// Whether an address was really computed, on every path to its use, and is not zeros or some other data.
//
// Every variable starts as zeros, so every address that has been in memory may be null for all that the points-to
// analysis knows. This search goes backwards from the use, through registers and variables, to the instruction that
// made the address. It must also leave out paths that cannot be taken, for Clang runs destructors like this:
//
//     cleanup:  %result = phi [ %element, %found ], [ null, %continue ]
//               %where  = phi [ 1, %found ], [ 0, %continue ]
//               ...
//               switch %where: 1 -> return %result, 0 -> go round again
//
// So on its way back over a branch on such a phi of constants it notes which way was taken, and at the phi it follows
// only the edges that agree.
#pragma once

#include "frontends/simt/verifier/targets.hpp"

namespace ferrule::simt::verifier {

enum class Origin : std::uint8_t { Computed, Null, Forged };

/// The worst that the operand may be. Behind a guard or a mask, null counts as computed: it is an empty view's.
Origin find_origin(const llvm::Use& address, const Targets& targets);

} // namespace ferrule::simt::verifier
