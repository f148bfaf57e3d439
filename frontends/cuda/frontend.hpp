// The frontend for CUDA C++: Clang, in this process.
#pragma once

#include "frontends/context/context.hpp"

namespace ferrule {

Unit read_cuda(const std::string& path, FrontendContext& context);

} // namespace ferrule
