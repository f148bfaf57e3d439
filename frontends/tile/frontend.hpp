// Safe C++ on whole tiles. It is read and checked as safe SIMT code is, with another library.
#pragma once

#include "frontends/context/context.hpp"

namespace ferrule {

Unit read_tile(const std::string& path, FrontendContext& context);

} // namespace ferrule
