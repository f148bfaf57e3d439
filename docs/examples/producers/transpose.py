"""A transpose through shared memory, in numba-cuda-mlir."""

import numpy as np
from numba_cuda_mlir import cuda

import ferrule


@ferrule.contract("""
kernel transpose(x: read f32[m, n] strides [pitch, 1], y: write f32[n, m])
  block 16, 16
  grid ceil_div(n, 16), ceil_div(m, 16)
""")
@cuda.jit
def transpose(x, y):
    tile = cuda.shared.array((16, 17), np.float32)
    column, row = cuda.grid(2)
    if row < x.shape[0] and column < x.shape[1]:
        tile[cuda.threadIdx.y, cuda.threadIdx.x] = x[row, column]
    cuda.syncthreads()
    row = cuda.blockIdx.x * 16 + cuda.threadIdx.y
    column = cuda.blockIdx.y * 16 + cuda.threadIdx.x
    if row < y.shape[0] and column < y.shape[1]:
        y[row, column] = tile[cuda.threadIdx.x, cuda.threadIdx.y]
