extern "C" __global__ void histogram(const int* __restrict__ x, unsigned* counts, int n) {
  __shared__ unsigned bins[256];
  bins[threadIdx.x] = 0;
  __syncthreads();
  for (int i = 4 * (blockIdx.x * 256 + threadIdx.x); i < n; i += 4 * 256 * gridDim.x) {
    if (i + 4 <= n) {
      const int4 v = *reinterpret_cast<const int4*>(x + i);
      atomicAdd(&bins[v.x], 1);
      atomicAdd(&bins[v.y], 1);
      atomicAdd(&bins[v.z], 1);
      atomicAdd(&bins[v.w], 1);
    } else {
      for (int j = i; j < n; ++j) atomicAdd(&bins[x[j]], 1);
    }
  }
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}
