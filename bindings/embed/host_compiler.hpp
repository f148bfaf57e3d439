// Runs the host's C++ compiler, to link generated code with the runtime.
#pragma once

#include "linker/linker.hpp"

namespace ferrule {

/// Links `object`, what `arguments` name, and the runtime, and returns the bytes of the result. `product` is what
/// errors call that, as in "program".
std::string link_for_host(std::string_view object, const std::vector<std::string>& arguments, std::string_view product,
                          LinkReport& report);

} // namespace ferrule
