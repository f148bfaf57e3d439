// Safe per-thread C++. Clang parses it, the checker admits it, and the lowering gives its checks their meaning.
#pragma once

#include "frontends/context/context.hpp"
#include "frontends/simt/dialect.hpp"

namespace ferrule {

Unit read_simt(const std::string& path, FrontendContext& context);

namespace simt {
Unit read_safe(const std::string& path, FrontendContext& context, const Dialect& dialect);
}

} // namespace ferrule
