// Safe per-thread C++ for a GPU. docs/simt.md is the guide, and docs/safety.md says what is guaranteed.
//
// These headers are the only code that the checker trusts. What they mark FERRULE_RAW, and all of namespace `detail`,
// may be used only in an unsafe block.
#pragma once

#ifdef FERRULE_TILE
#error "<ferrule/simt.hpp> is for .simt.cpp files; tile code calls their functions as FERRULE_DEVICE imports"
#endif

#include "simt/marks.hpp"

/// Marks a kernel: FERRULE_KERNEL(block(32, 8), grid(132), cluster(2)). The block is 256 threads unless it says
/// otherwise.
#define FERRULE_KERNEL(...)                                                                                            \
  __attribute__((                                                                                                      \
      global, annotate("ferrule.kernel", ::ferrule::simt::clauses::Launch {} __VA_OPT__(FERRULE_CHAIN(__VA_ARGS__)))))
#define FERRULE_CHAIN(first, ...) .first __VA_OPT__(FERRULE_CHAIN_REST(__VA_ARGS__))
#define FERRULE_CHAIN_REST(second, ...) .second __VA_OPT__(.__VA_ARGS__)

#include "simt/math.hpp"
#include "simt/raw.hpp"

#pragma clang force_cuda_host_device begin
#include "simt/array.hpp"
#include "simt/collectives.hpp"
#include "simt/shared.hpp"
#pragma clang force_cuda_host_device end

#include "../assert.h"

using namespace ferrule::simt;
