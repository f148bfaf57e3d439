// The lists of what safe code may use. Each function gives the reason to refuse something, or nothing to admit it.
#pragma once

#include "frontends/simt/library.hpp"

#include <optional>

namespace ferrule::simt {

using Objection = std::optional<std::string>;

/// Judges a statement or an expression by its kind, whatever its parts are.
Objection object_to_kind(const clang::Stmt& statement);
Objection object_to_type(clang::QualType type, const Library& library);
Objection object_to_cast(const clang::CastExpr& cast, const Library& library);
Objection object_to_attribute(const clang::Attr& attribute);
Objection object_to_builtin(const clang::FunctionDecl& builtin);
/// Judges the use of a variable that outlives the thread.
Objection object_to_global(const clang::VarDecl& variable, const Library& library);

/// Judges the format and the arguments of a printf. It is defined in formats.cpp.
Objection object_to_printf(const clang::CallExpr& call, const Library& library);

} // namespace ferrule::simt
