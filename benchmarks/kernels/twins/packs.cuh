// Four elements of a row at once, with what lies outside the row left out.
#pragma once

template <class Four, class T> __device__ Four load_or_zero(const T* __restrict__ row, int n, int i, bool is_aligned) {
  if (i + 4 <= n && is_aligned) return *reinterpret_cast<const Four*>(row + i);
  return {i < n ? row[i] : 0, i + 1 < n ? row[i + 1] : 0, i + 2 < n ? row[i + 2] : 0, i + 3 < n ? row[i + 3] : 0};
}

template <class Four, class T>
__device__ void store_inside(Four v, T* __restrict__ row, int n, int i, bool is_aligned) {
  if (i + 4 <= n && is_aligned) {
    *reinterpret_cast<Four*>(row + i) = v;
    return;
  }
  if (i < n) row[i] = v.x;
  if (i + 1 < n) row[i + 1] = v.y;
  if (i + 2 < n) row[i + 2] = v.z;
  if (i + 3 < n) row[i + 3] = v.w;
}

inline __device__ bool is_aligned(const void* address) { return reinterpret_cast<size_t>(address) % 16 == 0; }

inline __device__ float4 load_or_zero(const float* __restrict__ matrix, int rows, int columns, int r, int c) {
  if (r < 0 || r >= rows) return {};
  return load_or_zero<float4>(matrix + r * columns, columns, c, is_aligned(matrix + r * columns));
}
