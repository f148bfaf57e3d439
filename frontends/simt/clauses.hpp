// FERRULE_REQUIRES, FERRULE_GRID and FERRULE_COST, as expressions of the contract language.
#pragma once

#include "abi/contract.hpp"
#include "frontends/simt/library.hpp"

namespace ferrule::simt {

/// What the contract calls a C++ parameter and its sizes.
struct ParameterNames {
  std::string name;
  std::vector<Expression> extents;
  std::vector<Expression> strides;
};
using NameTable = llvm::DenseMap<const clang::Decl*, ParameterNames>;

struct Clauses {
  /// Split at each `&&`.
  std::vector<Expression> requirements;
  std::vector<Expression> grid;
  std::optional<Expression> cost;
};

/// Those that stand before the function's first statement. A kernel's are taken out of its body, since a launch checks
/// them. A device function checks its own when it runs, so there one that a contract cannot express is passed over.
Clauses take_clauses(const clang::FunctionDecl& function, const NameTable& names, const Library& library);

} // namespace ferrule::simt
