// A contract for a function that has none, from its signature alone.
#pragma once

#include "frontends/unit.hpp"

namespace ferrule {

/// It prints as valid contract text. Its pointers are arrays of unknown extent, whose access is left to be inferred.
Contract draft_contract(const std::string& name, FunctionKind kind, const Signature& signature,
                        const Location& location);

} // namespace ferrule
