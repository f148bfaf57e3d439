// The cache of whole modules.
//
// The key has the options, the tools, the contract files and the compiled inputs. So it does not matter whether an
// input came from the cache or was compiled again, as long as the result is the same. The few files that the later
// passes use, such as libdevice, are recorded as observations, and the entry is valid while those still hold.
#pragma once

#include "frontends/context/toolkit.hpp"
#include "linker/program/options.hpp"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace ferrule {

/// `inputs` is an encoding of the contract files and the compiled inputs. Calls `link` only if the cache lacks its
/// result. If many processes want the same module, one links it and the others wait.
Module find_or_link(const LinkOptions& options, const Toolkit& toolkit, std::string_view inputs, LinkReport& report,
                    llvm::function_ref<Module(LinkReport&)> link);

} // namespace ferrule
