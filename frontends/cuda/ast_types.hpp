// Signatures and locations from Clang's AST.
#pragma once

#include "frontends/ir/unit.hpp"

namespace clang {
class ASTContext;
class FunctionDecl;
class QualType;
class SourceLocation;
class SourceManager;
} // namespace clang

namespace ferrule {

Type type_of(clang::QualType type, const clang::ASTContext& context);

/// Nothing if C++'s ABI passes something other than the declared parameters, as for a class with a destructor.
std::optional<Signature> signature_of(const clang::FunctionDecl& declaration, const llvm::Function& function);

Location location_of(clang::SourceLocation location, const clang::SourceManager& sources);

} // namespace ferrule
