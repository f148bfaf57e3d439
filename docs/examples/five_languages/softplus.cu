// The demo links this as nvcc's PTX.
extern "C" __device__ float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }
