// An executable from sources that hold both host code and safe kernels.
#pragma once

#include "linker/linker.hpp"

namespace ferrule {

/// Whether it goes to the host's compiler as it is: C++ that is no safe source, an object or a library.
bool is_host_input(std::string_view path);

/// Compiles the host's side of the safe sources among the inputs, and has the host's compiler link that with `module`,
/// the runtime and `host_arguments`. Returns the executable's bytes.
std::string build_program(const LinkOptions& options, const Module& module,
                          const std::vector<std::string>& host_arguments, LinkReport& report);

} // namespace ferrule
