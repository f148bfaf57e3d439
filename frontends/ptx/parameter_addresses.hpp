// Addresses of a kernel's parameters in 32-bit registers.
#pragma once

#include <llvm/IR/Function.h>

namespace ferrule::ptx {

/// In PTX the parameters have a small space of their own, so 32 bits hold such an address. In the IR it is a generic
/// pointer, of which those bits are only the lower half. This restores the upper half wherever the address is widened
/// again. It returns false if one goes where it cannot be followed, such as into memory.
bool widen_parameter_addresses(llvm::Function& kernel);

} // namespace ferrule::ptx
