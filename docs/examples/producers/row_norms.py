"""The length of each row, in the CuTe DSL. A warp takes a row."""

import cutlass
from cutlass import cute

import ferrule


@cute.kernel
def norm_kernel(x: cute.Tensor, y: cute.Tensor, scale: cutlass.Float32):
    lane, warp, _ = cute.arch.thread_idx()
    block, _, _ = cute.arch.block_idx()
    row = block * 4 + warp
    if row < x.shape[0]:
        total = cutlass.Float32(0)
        for column in range(lane, x.shape[1], 32):
            total += x[row, column] * x[row, column]
        total = cute.arch.warp_reduction_sum(total)
        if lane == 0:
            y[row] = cute.math.sqrt(total) * scale


@ferrule.contract("kernel row_norms(x: read f32[m, n], y: write f32[m], scale: f32)")
@cute.jit
def row_norms(x: cute.Tensor, y: cute.Tensor, scale: cutlass.Float32):
    norm_kernel(x, y, scale).launch(grid=(cute.ceil_div(x.shape[0], 4), 1, 1), block=(32, 4, 1))
