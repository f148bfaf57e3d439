// PTX declares little more than the sizes of its parameters. What it does with them tells more.
#pragma once

#include "frontends/ir/unit.hpp"

namespace ferrule {

/// How a lifted function computes with a parameter, a field of one or its result as if it had another type than
/// `declared` gives it: "uses parameter 2 as an integer, but it is declared f32". Reinterpreting bits is legal, so
/// this is a doubt and no proof.
std::optional<std::string> find_other_use(const llvm::Function& function, const Signature& declared);

} // namespace ferrule
