// CUDA kernels whose indices come from data.
extern "C" __global__ void gather(const float* table, const int* ids, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = table[ids[i]];
}

// A sparse matrix in CSR form times a vector, with a warp for each row.
extern "C" __global__ void spmv(const int* offsets, const int* columns, const float* values, const float* x, float* y,
                                int rows) {
  const int row = blockIdx.x * 8 + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (row >= rows) return;
  float sum = 0;
  for (int at = offsets[row] + lane; at < offsets[row + 1]; at += 32) sum += values[at] * x[columns[at]];
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (lane == 0) y[row] = sum;
}
