// Advice on a fault that takes particular data. It names an `assume` clause only if the solver has shown that the
// clause rules the fault out, so following it removes the message.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/report/finding.hpp"

namespace ferrule::proof {

/// `fault` is the formula under which an access leaves its array, and `inputs` name the arrays that decide it.
Advice advise_on_indices(ProofContext& context, Term fault, llvm::ArrayRef<std::string> inputs);

/// The same for a race.
Advice advise_on_repeats(ProofContext& context, Term fault, llvm::ArrayRef<std::string> inputs);

} // namespace ferrule::proof
