// Safe C++ that says what one block does with whole tiles. docs/tile.md is the guide.
//
// These headers are the only code that the checker trusts. What they mark FERRULE_RAW, and all of namespace `detail`,
// may be used only in an unsafe block.
#pragma once

#ifndef FERRULE_TILE
#error "<ferrule/tile.hpp> is for files whose names end in .tile.cpp"
#endif

#include <ferrule/simt/marks.hpp>

/// Marks a kernel, which runs once for each tile of its first Partition.
#define FERRULE_KERNEL() __attribute__((global))

#include <ferrule/simt/math.hpp>
#include <ferrule/simt/raw.hpp>

#pragma clang diagnostic push
// Its assertions compute their messages, to name the shapes.
#pragma clang diagnostic ignored "-Wc++26-extensions"
#pragma clang force_cuda_host_device begin
#include "tile/arithmetic.hpp"
#include "tile/mma.hpp"
#include "tile/partition.hpp"
#include "tile/reductions.hpp"
#include "tile/reshaping.hpp"
#include "tile/split.hpp"
#include "tile/tensor.hpp"
#pragma clang force_cuda_host_device end
#pragma clang diagnostic pop

#include <assert.h> // NOLINT(modernize-deprecated-headers): it is the library's own

using namespace ferrule::tile;
