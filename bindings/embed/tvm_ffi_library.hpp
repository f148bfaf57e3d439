// A module as one shared library, which exports its kernels in tvm-ffi's calling convention.
#pragma once

#include "linker/linker.hpp"

namespace ferrule {

/// `bytes` are the module's own. Returns those of the library.
std::string build_tvm_ffi_library(const Module& module, std::string_view bytes, LinkReport& report);

} // namespace ferrule
