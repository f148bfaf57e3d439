// A contract for a function that has none, from its signature alone.
#pragma once

#include "frontends/ir/unit.hpp"

namespace ferrule {

/// `name`, if a contract can spell it.
std::string identifier(llvm::StringRef name, const std::string& fallback);

/// The nearest type that a contract can spell.
Type spellable(const Type& type);

/// It prints as valid contract text. Its pointers are arrays of unknown extent, whose access is left to be inferred.
Contract draft_contract(const std::string& name, FunctionKind kind, const Signature& signature,
                        const Location& location);

} // namespace ferrule
