#include <ferrule/contract.hpp>

FERRULE_CONTRACT(R"(
kernel saxpy(a: f32, x: read f32[n], y: mut f32[n], n: i32)
  block 256
  grid ceil_div(n, 256)
)");
extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
