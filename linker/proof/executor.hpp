// The symbolic executor.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

using Instructions = llvm::DenseSet<const llvm::Instruction*>;

/// Runs the function for any thread of any launch. Throws Undecided. The `opaque` integers may have any value, however
/// they are computed.
Trace execute(ProofContext& context, const Instructions& opaque = {});

/// Runs it for the sizes and the thread that `known` gives, and for any data. What has a path condition of true there
/// is certain to happen.
Trace replay(ProofContext& context, Substitution& known);

} // namespace ferrule::proof
