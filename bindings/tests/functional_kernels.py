"""The module that the tests of PyTorch's and JAX's functional operators share."""

import functools
import tempfile
from pathlib import Path

import ferrule

SOURCE = """
#include <ferrule/contract.hpp>
FERRULE_CONTRACT(R"(
kernel scale(x: read T[rows..., n] align 16, w: read T[n], a: f64, y: write T[rows..., n], n: i32)
  for (T, C) in (f32, "float"), (f64, "double")
  from "scale<{C}>"
  block 32
  grid rows
  requires n <= 32
kernel scale_backward(dy: read T[rows..., n], x: read T[rows..., n], w: read T[n], a: f64, dx: write T[rows..., n], dw: atomic T[n], n: i32)
  for (T, C) in (f32, "float"), (f64, "double")
  from "scale_backward<{C}>"
  block 32
  grid rows
  requires n <= 32
kernel sums(x: read f32[n], sum: write f32[ceil_div(n, GROUP)], n: i32)
  for GROUP in 2, 8
  when GROUP == 8 || n < 8
  from "sums<{GROUP}>"
  block 1
  grid ceil_div(n, GROUP)
kernel sums_backward(dsum: read f32[m], dx: write f32[n], n: i32)
  block 1
  grid n
  requires n >= 8 && m == ceil_div(n, 8)
kernel evens(y: write i32[n], n: i32, first: i32)
  block 1
  grid ceil_div(n, 2)
kernel count(x: read i32[n], bias: read f32[4] optional, bins: atomic i32[4], y: mut f32[4], last: write i32[1], n: i32)
  block 1
  grid 1
kernel columns(x: read f32[m, n] strides [1, sx], y: write f32[m, n] strides [1, sy], m: i32, sx: i32, sy: i32)
  block 1
  grid n
kernel shift(x: read f32[n], b: read f32[1] optional, y: write f32[n], first: write f32[1], n: i32)
  block 1
  grid n
kernel shift_backward(dy: read f32[n], dx: write f32[n], db: atomic f32[1], n: i32)
  block 1
  grid n
kernel negate(x: read f32[?], y: write f32[?])
  block 6
  grid 1
  trust bounds "the tests give six elements"
)");
#define AT const int i = threadIdx.x, at = blockIdx.x * n + i; if (i >= n) return
template <class T> __global__ void scale(const T* x, const T* w, double a, T* y, int n) { AT; y[at] = a * x[at] * x[at] * w[i]; }
template <class T> __global__ void scale_backward(const T* dy, const T* x, const T* w, double a, T* dx, T* dw, int n) {
  AT;
  dx[at] = 2 * a * x[at] * w[i] * dy[at];
  atomicAdd(dw + i, T(a * x[at] * x[at] * dy[at]));
}
template <int GROUP> __global__ void sums(const float* x, float* sum, int n) {
  float total = 0;
  for (long i = blockIdx.x * long(GROUP); i < n && i < (blockIdx.x + 1l) * GROUP; ++i) total += x[i];
  sum[blockIdx.x] = total;
}
extern "C" __global__ void sums_backward(const float* dsum, float* dx, int n) { dx[blockIdx.x] = dsum[blockIdx.x / 8]; }
extern "C" __global__ void evens(int* y, int n, int first) { y[2 * blockIdx.x] = first + blockIdx.x; }
extern "C" __global__ void count(const int* x, const float* bias, int* bins, float* y, int* last, int n) {
  for (int i = 0; i < n; ++i) atomicAdd(bins + x[i], 1), *last = x[i];
  for (int i = 0; i < 4; ++i) y[i] += bias ? bias[i] : 1;
}
extern "C" __global__ void columns(const float* x, float* y, int m, int sx, int sy) {
  for (int i = 0; i < m; ++i) y[blockIdx.x * sy + i] = x[blockIdx.x * sx + i] + i;
}
extern "C" __global__ void shift(const float* x, const float* b, float* y, float* first, int n) {
  y[blockIdx.x] = x[blockIdx.x] + (b ? *b : 0);
  if (blockIdx.x == 0) *first = *x;
}
extern "C" __global__ void shift_backward(const float* dy, float* dx, float* db, int n) { atomicAdd(db, dx[blockIdx.x] = dy[blockIdx.x]); }
extern "C" __global__ void negate(const float* x, float* y) { y[threadIdx.x] = -x[threadIdx.x]; }
"""


@functools.cache
def linked():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "functions.cu")).write_text(SOURCE)
        return ferrule.link([path])
