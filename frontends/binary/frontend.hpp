// The frontends for NVIDIA's binaries.
#pragma once

#include "frontends/context/context.hpp"

namespace ferrule {

Unit read_cubin(const std::string& path, FrontendContext& context);
Unit read_fatbin(const std::string& path, FrontendContext& context);
Unit read_lto_ir(const std::string& path, FrontendContext& context);

} // namespace ferrule
