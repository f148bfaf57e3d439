// Code finds a function by its symbol, and the checker by its declaration. A definition that chooses its own symbol
// could therefore run in place of another that was checked.
#pragma once

#include "frontends/simt/library.hpp"

#include <map>

namespace ferrule::simt {

/// The device functions that are defined under C names. Clang may not see that two of one name are one function.
using CDefinitions = std::multimap<llvm::StringRef, const clang::FunctionDecl*>;

/// Refuses each definition that could take the symbol of any other, whether or not safe code uses it.
CDefinitions check_symbols(const Library& library);

} // namespace ferrule::simt
