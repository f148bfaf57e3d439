// 64 small calls a thread.
extern "C" __device__ float step(float value, float weight);

extern "C" __global__ void chain(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float value = x[i];
#pragma unroll
  for (int call = 0; call < 64; ++call) value = step(value, 1 + call / 128.0f);
  y[i] = value;
}
