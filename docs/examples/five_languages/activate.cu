// A CUDA C++ kernel that calls into three other languages, and a function for the Triton kernel to call.
extern "C" __device__ float gelu(float x);                  // Numba, in kernels.py
extern "C" __device__ float softplus(float x);              // PTX, which nvcc makes from softplus.cu
extern "C" __device__ float mix(float a, float b, float t); // LLVM bitcode, which Clang makes from mix.cu

extern "C" __global__ void activate(const float* x, float* y, float t, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = mix(gelu(x[i]), softplus(x[i]), t);
}

extern "C" __device__ float soft_cap(float x, float limit) { return limit * tanhf(x / limit); }
