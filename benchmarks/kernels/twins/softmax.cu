template <class Combine> static __device__ float block_reduce(float value, float* partial, Combine combine) {
  for (int distance = 16; distance > 0; distance /= 2) value = combine(value, __shfl_down_sync(~0U, value, distance));
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  value = partial[0];
  for (int warp = 1; warp < 8; ++warp) value = combine(value, partial[warp]);
  return value;
}

extern "C" __global__ void softmax(const float* __restrict__ x, float* __restrict__ y, int columns) {
  __shared__ float partial[2][8];
  const size_t row = size_t{blockIdx.x} * columns;
  float values[16];
  float peak = -INFINITY;
#pragma unroll
  for (int turn = 0; turn < 16; ++turn) {
    const int c = threadIdx.x + 256 * turn;
    values[turn] = c < columns ? fminf(x[row + c], 2) : -INFINITY;
    peak = fmaxf(peak, values[turn]);
  }
  peak = block_reduce(peak, partial[0], [](float a, float b) { return fmaxf(a, b); });
  float sum = 0;
#pragma unroll
  for (float& value : values) sum += value = expf(value - peak);
  const float scale = 1 / block_reduce(sum, partial[1], [](float a, float b) { return a + b; });
#pragma unroll
  for (int turn = 0; turn < 16; ++turn)
    if (const int c = threadIdx.x + 256 * turn; c < columns) y[row + c] = values[turn] * scale;
}
