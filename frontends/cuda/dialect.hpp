// The places where nvcc's C++ differs from Clang's. The headers in prelude/ handle the rest.
#pragma once

#include "frontends/context/context.hpp"
#include "frontends/cuda/options.hpp"

#include <clang/Frontend/CompilerInstance.h>

namespace ferrule {

/// The flags that make Clang predefine, include and tolerate what nvcc does.
std::vector<std::string> dialect_flags(const CudaOptions& options, const FrontendContext& context);

void adopt_dialect(clang::CompilerInvocation& invocation);
void adopt_dialect(clang::Preprocessor& preprocessor, const Toolkit& toolkit);

/// Whether the place is in a header of the toolkit, the compiler or the system. A library that the user names with
/// -isystem is the user's.
bool is_in_compilers_header(clang::SourceLocation place, const clang::SourceManager& sources, const Toolkit& toolkit);

} // namespace ferrule
