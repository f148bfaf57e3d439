// CUDA C++ that knows nothing of Ferrule. The link guards its index from data.
#include <cuda_bf16.h>

namespace engine {

template <class Weight> __global__ void embedding_kernel(float* out, const Weight* table, const int* ids, int width) {
  const Weight* row = table + static_cast<long>(ids[blockIdx.x]) * width;
  for (int at = threadIdx.x; at < width; at += blockDim.x) out[static_cast<long>(blockIdx.x) * width + at] = row[at];
}

} // namespace engine
