// The frontend for Python: Triton kernels, Numba kernels and Numba device functions.
#pragma once

#include "frontends/frontend.hpp"

namespace ferrule {

/// One Unit for each function of the file that a contract names, and for the support code that Numba adds.
std::vector<Unit> read_python(const std::string& path, FrontendContext& context);

} // namespace ferrule
