extern "C" __global__ void gather(const float* __restrict__ table, const int* __restrict__ indices,
                                  float* __restrict__ y, int n) {
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) y[i] = table[indices[i]];
}
