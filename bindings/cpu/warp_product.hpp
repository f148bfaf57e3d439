// `mma` with sums in f32, for a whole warp at once. It gives the bits of tensor_sums.hpp, eight columns at a time.
#pragma once

#include "bindings/cpu/exchange.hpp"
#include "bindings/cpu/matrix_elements.hpp"

namespace ferrule::cpu {

/// Each lane has its registers of A, B and C from `inputs` on, and gets those of D from `outputs` on.
using WarpProduct = void (*)(const WarpRegisters& warp, std::size_t inputs, std::size_t outputs);

/// For the shape m16n8 with this depth. Null unless the factors are f16, bf16 or tf32.
WarpProduct find_warp_product(const Element& factor, unsigned depth);

} // namespace ferrule::cpu
