// A file's flags, from the compilation database of the project that it belongs to.
#pragma once

#include "frontends/context/context.hpp"
#include "frontends/cuda/options.hpp"

namespace ferrule {

/// The flags of the file's entry in compile_commands.json, if it has one, and then those of the command line.
CudaOptions options_for(const std::string& path, FrontendContext& context);

} // namespace ferrule
