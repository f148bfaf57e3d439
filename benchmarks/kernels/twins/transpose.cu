extern "C" __global__ void transpose(const float* __restrict__ x, float* __restrict__ y, int rows, int columns) {
  __shared__ float tile[32][33];
  const int top = blockIdx.x * 32;
  const int left = blockIdx.y * 32;
#pragma unroll
  for (int turn = 0; turn < 32; turn += 8) {
    const int r = top + threadIdx.y + turn;
    const int c = left + threadIdx.x;
    tile[threadIdx.y + turn][threadIdx.x] = r < rows && c < columns ? x[r * columns + c] : 0;
  }
  __syncthreads();
#pragma unroll
  for (int turn = 0; turn < 32; turn += 8) {
    const int r = left + threadIdx.y + turn;
    const int c = top + threadIdx.x;
    if (r < columns && c < rows) y[r * rows + c] = tile[threadIdx.x][threadIdx.y + turn];
  }
}
