// The uniformity analysis, with the rules of a tile program.
#pragma once

#include "frontends/ir/uniformity.hpp"
#include "frontends/tile/markers.hpp"

namespace ferrule::tile {

/// The producer has no tiles, so among it and the others even what those agree on diverges.
enum class Among : bool { Consumers, AllThreads };

Uniformity analyse_uniformity(llvm::Function& function, const simt::Boundary& boundary, Among among);

} // namespace ferrule::tile
