extern "C" __global__ void reduce(const float* __restrict__ x, float* total, int n) {
  __shared__ float partial[8];
  float4 sums = {};
  for (int i = 4 * (blockIdx.x * 256 + threadIdx.x); i < n; i += 4 * 256 * gridDim.x) {
    if (i + 4 <= n) {
      const float4 v = *reinterpret_cast<const float4*>(x + i);
      sums = {sums.x + v.x, sums.y + v.y, sums.z + v.z, sums.w + v.w};
    } else {
      for (int j = i; j < n; ++j) sums.x += x[j];
    }
  }
  float sum = sums.x + sums.y + sums.z + sums.w;
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < 8; ++warp) sum += partial[warp];
  atomicAdd(total, sum);
}
