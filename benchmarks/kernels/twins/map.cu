template <class Function>
__device__ void map(const float* __restrict__ x, float* __restrict__ y, int n, Function function) {
  for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) y[i] = function(x[i]);
}

extern "C" __global__ void leaky_relu(const float* __restrict__ x, float* __restrict__ y, float slope, float bias,
                                      int n) {
  map(x, y, n, [&](float value) { return value + bias > 0 ? value + bias : slope * (value + bias); });
}
