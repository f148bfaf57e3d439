import sys

import cupy

scale = cupy.RawKernel(
    """
extern "C" __global__ void scale(const float* x, float* y, float factor, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n + EXTRA) y[i] = factor * x[i];
}""",
    "scale",
    options=(f"-DEXTRA={int('faulty' in sys.argv)}",),
)
module = cupy.RawModule(
    code="""
#include <cuda_fp16.h>
template <class T> __global__ void fill(T* y, int cols) { y[blockIdx.x * cols + threadIdx.x] = blockIdx.x; }""",
    name_expressions=["fill<int>", "fill<float>"],
)

for n in (1000, 300):
    x = cupy.arange(n, dtype=cupy.float32)
    y = cupy.empty_like(x)
    scale(((n + 127) // 128,), (128,), (x, y, cupy.float32(2), n))
    assert y.tolist() == list(range(0, 2 * n, 2))
for rows, cols in ((5, 64), (3, 96)):
    y = cupy.empty((rows, cols), cupy.int32)
    module.get_function("fill<int>")((rows,), (cols,), (y, cupy.int32(cols)))
    assert y[:, 0].tolist() == list(range(rows))
