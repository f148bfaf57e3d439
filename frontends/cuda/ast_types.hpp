// Signatures and locations from Clang's AST.
#pragma once

#include "frontends/unit.hpp"

namespace clang {
class FunctionDecl;
class SourceLocation;
class SourceManager;
} // namespace clang

namespace ferrule {

/// Nothing if C++'s ABI passes something other than the declared parameters, as for a class with a destructor.
std::optional<Signature> signature_of(const clang::FunctionDecl& declaration, const llvm::Function& function);

Location location_of(clang::SourceLocation location, const clang::SourceManager& sources);

} // namespace ferrule
