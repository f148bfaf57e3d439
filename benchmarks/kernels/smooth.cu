// A five-tap filter, four outputs a thread. Without __restrict__, a compiler must load the inputs again after each
// store.
extern "C" __global__ void smooth(const float* x, float* y, int n) {
  const size_t first = 4 * (blockIdx.x * size_t{256} + threadIdx.x);
  if (first + 8 > n) return;
  for (int k = 0; k < 4; ++k) {
    const size_t i = first + k;
    y[i] = (x[i] + 4 * x[i + 1] + 6 * x[i + 2] + 4 * x[i + 3] + x[i + 4]) / 16;
  }
}
