// PTX has no pointer type, but a function's body shows which of its parameters it uses as addresses.
#pragma once

#include "frontends/ir/unit.hpp"

namespace ferrule {

/// Makes pointers of the 64-bit parameters that are the only possible base of some address in `function`.
void mark_pointer_parameters(Signature& signature, const llvm::Function& function);

} // namespace ferrule
