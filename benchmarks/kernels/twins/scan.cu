#include "packs.cuh"

extern "C" __global__ void scan(const int* __restrict__ x, int* __restrict__ y, int* __restrict__ totals, int n) {
  __shared__ int partial[8];
  const int i = 4 * (blockIdx.x * 256 + threadIdx.x);
  int4 v = load_or_zero<int4>(x, n, i, true);
  v.y += v.x;
  v.z += v.y;
  v.w += v.z;
  int sum = v.w;
  for (int distance = 1; distance < 32; distance *= 2) {
    const int before = __shfl_up_sync(~0U, sum, distance);
    if (threadIdx.x % 32 >= distance) sum += before;
  }
  if (threadIdx.x % 32 == 31) partial[threadIdx.x / 32] = sum;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < 7; ++warp) sum += warp < threadIdx.x / 32 ? partial[warp] : 0;
  const int before = sum - v.w;
  store_inside(int4{before + v.x, before + v.y, before + v.z, sum}, y, n, i, true);
  if (threadIdx.x == 255) totals[blockIdx.x] = sum;
}

extern "C" __global__ void add_offsets(int* __restrict__ y, const int* __restrict__ totals, int n) {
  const int i = 4 * (blockIdx.x * 256 + threadIdx.x);
  if (blockIdx.x == 0) return;
  const int4 v = load_or_zero<int4>(y, n, i, true);
  const int offset = totals[blockIdx.x - 1];
  store_inside(int4{v.x + offset, v.y + offset, v.z + offset, v.w + offset}, y, n, i, true);
}
