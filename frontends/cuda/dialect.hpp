// The places where nvcc's C++ differs from Clang's. The headers in prelude/ mend the rest.
#pragma once

#include "frontends/cuda/options.hpp"
#include "frontends/frontend.hpp"

#include <clang/Frontend/CompilerInstance.h>

namespace ferrule {

/// What makes Clang predefine, include and tolerate what nvcc does.
std::vector<std::string> dialect_flags(const CudaOptions& options, const FrontendContext& context);

void adopt_dialect(clang::CompilerInvocation& invocation);
void adopt_dialect(clang::Preprocessor& preprocessor);

} // namespace ferrule
