// The `.version` of a module's PTX. A driver refuses PTX that is newer than itself, whatever the code uses, so an image
// states the lowest version that ptxas accepts for it.
//
// ptxas is first given the version that introduced the architecture. If the code needs more, ptxas stops after parsing
// and names the version of each newer feature, so the second try succeeds. An image is therefore compiled only once.
#pragma once

#include "abi/architecture.hpp"

namespace ferrule {

/// No lower version can have this `.target`: 78 for sm_90.
int first_ptx_version(Architecture architecture);

/// The version to try after ptxas has refused `tried` with these messages. Nothing if they do not blame the version.
std::optional<int> next_ptx_version(std::string_view messages, int tried);

} // namespace ferrule
