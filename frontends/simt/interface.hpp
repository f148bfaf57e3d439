// Derives a function's contract from its types and its leading clauses.
#pragma once

#include "frontends/simt/boundary.hpp"
#include "frontends/simt/library.hpp"

namespace ferrule::simt {

/// Throws if a parameter or the result cannot cross to another language, or a clause cannot be checked at a launch.
/// Takes a kernel's clauses out of its body. The contract is called `name`.
Boundary derive_boundary(const clang::FunctionDecl& function, const std::string& name, const Library& library);

} // namespace ferrule::simt
