// Whole links in the cache.
//
// The key has what is known beforehand: the options, the tools, the inputs' contents, and the code that the Python
// inputs have just produced, since no list of files can say what an import depends on. What the other frontends go on
// to read is known only afterwards. So the entry holds their observations, and serves while those still hold.
#pragma once

#include "frontends/context/observations.hpp"
#include "linker/cache/cache.hpp"
#include "linker/program/options.hpp"

namespace ferrule {

/// Calls `link` only if the cache lacks its result. Of many processes that want the same one, one makes it.
Module find_or_link(const LinkOptions& options, const Toolkit& toolkit, const std::vector<std::string>& python_output,
                    const Recording& recording, LinkReport& report, llvm::function_ref<Module()> link);

} // namespace ferrule
