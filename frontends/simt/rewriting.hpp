// Changes to the statements of checked functions, after which the lowering can do its work on plain IR.
#pragma once

#include "frontends/simt/library.hpp"

namespace ferrule::simt {

/// Passes the condition of each loop through detail::loop_condition(), where loops.cpp may add an exit. That exit is
/// then a `break` like any other, for which Clang runs the destructors.
///
/// Moves each declaration that a `case` jumps over in front of its switch, where the variable's life really begins.
void rewrite_statements(const clang::FunctionDecl& function, const Library& library);

/// A call of one of the library's markers.
clang::Expr* call_marker(clang::FunctionDecl& marker, llvm::ArrayRef<clang::Expr*> arguments,
                         clang::SourceLocation location);

} // namespace ferrule::simt
