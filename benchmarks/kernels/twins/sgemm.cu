#include "packs.cuh"

extern "C" __global__ void __launch_bounds__(256)
    sgemm(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int m, int k, int n) {
  __shared__ float4 a_tile[64][4];
  __shared__ float4 b_tile[16][16];
  const int t = threadIdx.x;
  const int top = t / 16 * 4;
  const int left = t % 16;
  float sum[4][4] = {};
  for (int start = 0; start < k; start += 16) {
    a_tile[t / 4][t % 4] = load_or_zero(a, m, k, blockIdx.y * 64 + t / 4, start + t % 4 * 4);
    b_tile[t / 16][t % 16] = load_or_zero(b, k, n, start + t / 16, blockIdx.x * 64 + t % 16 * 4);
    __syncthreads();
#pragma unroll
    for (int inner = 0; inner < 16; ++inner) {
      const float4 right = b_tile[inner][left];
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        const float factor = reinterpret_cast<const float*>(a_tile[top + r])[inner];
        sum[r][0] += factor * right.x;
        sum[r][1] += factor * right.y;
        sum[r][2] += factor * right.z;
        sum[r][3] += factor * right.w;
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int r = 0; r < 4; ++r) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int row = blockIdx.y * 64 + top + r;
      const int column = blockIdx.x * 64 + 4 * left + j;
      if (row < m && column < n) c[row * n + column] = sum[r][j];
    }
  }
}
