#include "packs.cuh"

extern "C" __global__ void stencil(const float* __restrict__ x, float* __restrict__ y, int rows, int columns) {
  const int r = blockIdx.y * 4 + threadIdx.y;
  const int c = 4 * (blockIdx.x * 64 + threadIdx.x);
  if (r >= rows || c >= columns) return;
  const float4 own = load_or_zero(x, rows, columns, r, c);
  const float left = c > 0 ? x[r * columns + c - 1] : 0;
  const float right = c + 4 < columns ? x[r * columns + c + 4] : 0;
  const float4 up = load_or_zero(x, rows, columns, r - 1, c);
  const float4 down = load_or_zero(x, rows, columns, r + 1, c);
  const float4 mean = {(up.x + down.x + left + own.y) * 0.25F, (up.y + down.y + own.x + own.z) * 0.25F,
                       (up.z + down.z + own.y + own.w) * 0.25F, (up.w + down.w + own.z + right) * 0.25F};
  store_inside(mean, y + r * columns, columns, c, is_aligned(y + r * columns));
}
