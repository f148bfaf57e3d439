extern "C" __global__ void add(const float* x, const float* y, float* sum, int n) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < n) sum[index] = x[index] + y[index];
}
