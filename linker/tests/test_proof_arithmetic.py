"""Indices that are divided by sizes, regrouped, or counted round a ring. @{correct@faulty} marks where twins differ."""

import re

import pytest

from twins import Twins

CASES = {}


def add(name, words, source, contract):
    source = source.strip() if "@triton" in source or "@cuda" in source else 'extern "C" __global__ void k' + source
    CASES[name] = Twins(name, words, False, False, f"{source}\n---\nkernel k{contract}\n")


add(
    "digits_in_another_order",
    "has a race",
    """(const float* x, float* y, int B, int T, int D) {
  for (int i = blockIdx.x * 256 + threadIdx.x; i < B * T * D; i += gridDim.x * 256) {
    int b = i / (T * D), rest = i % (T * D);
    y[(rest / D * B + @{b@b / 2}) * D + i % D] = x[i];
  }
}""",
    """(x: read f32[B, T, D], y: write f32[T, B, D], B: i32, T: i32, D: i32)
  block 256
  grid min(ceil_div(B * T * D, 256), 1024)
  requires B <= 1024 && T <= 1024 && D <= 1024""",
)
add(
    "digits_of_64_bits",
    "writes index",
    """(const float* x, float* y, long C, long H, long W) {
  long i = blockIdx.x * 256L + threadIdx.x;
  if (i < C * H * W) y[(i / W % H * @{W@H} + i % W) * C + i / W / H] = x[i];
}""",
    """(x: read f32[C, H, W], y: write f32[H, W, C], C: i64, H: i64, W: i64)
  block 256
  grid ceil_div(C * H * W, 256)""",
)
add(
    "vectors_in_rows_of_a_multiple",
    "writes index",
    """(const float* x, float* y, int rows, int cols) {
  int i = (blockIdx.x * 128 + threadIdx.x) * 4;
  if (i < rows * cols) *(float4*)(y + (rows - @{1@0} - i / cols) * cols + i % cols) = *(const float4*)(x + i);
}""",
    """(x: read f32[rows, cols] align 16, y: write f32[rows, cols] align 16, rows: i32, cols: i32)
  block 128
  grid ceil_div(rows * cols, 512)
  requires cols * sizeof(f32) % 16 == 0 && rows <= 30000 && cols <= 30000""",
)
add(
    "three_digits_of_the_block_index",
    "has a race",
    """(float* y, int T) {
  long row = blockIdx.x / 16 * 64 + blockIdx.x % 4 * 16 + threadIdx.x / 8;
  long head = blockIdx.y % 16, batch = blockIdx.y / 16, column = blockIdx.x / @{4@8} % 4 * 8 + threadIdx.x % 8;
  if (row < T) y[((batch * T + row) * 16 + head) * 32 + column] = blockIdx.x;
}""",
    """(y: write f32[B, T, 16, 32], T: i32)
  block 128
  grid 16 * ceil_div(T, 64), B * 16""",
)
add(
    "rows_padded_by_the_host",
    "has a race",
    """(float* y, long padded, int columns) {
  long block = blockIdx.y * (gridDim.x * 4L) + blockIdx.x * @{4@3} + threadIdx.x / 128;
  y[block * 128 + threadIdx.x % 128] = threadIdx.x;
}""",
    """(y: write f32[rows, padded / 128, 128], padded: i64, columns: i32)
  block 512
  grid ceil_div(padded, 512), rows
  requires padded == ceil_div(columns, 512) * 512""",
)
add(
    "repeated_picks_copy_one_value",
    "has a race",
    """(const short* x, const int* picks, short* y, long rows, long n, long B) {
  long row = blockIdx.x % rows, batch = blockIdx.x / rows;
  int pick = picks[blockIdx.x * 64L + threadIdx.x];
  for (long i = threadIdx.x; i < n; i += 64) y[(row * B + batch) * n + i@{@ / 2}] = i;
  __syncthreads();
  if (pick >= 0 && pick < n) y[(row * B + batch) * n + pick] = x[row * n + pick];
}""",
    """(x: read i16[rows, n], picks: read i32[B, rows, 64], y: write i16[rows, B, n], rows: i64, n: i64, B: i64)
  block 64
  grid B * rows""",
)
add(
    "heads_that_share_a_key",
    "reads index",
    """(const float* keys, float* y, int H, int KH) {
  int b = blockIdx.x / H, h = blockIdx.x % H;
  y[(b * H + h) * 64 + threadIdx.x] = keys[(b * KH + h @{/@%} (H / KH)) * 64 + threadIdx.x];
}""",
    """(keys: read f32[B, KH, 64], y: write f32[B, H, 64], H: i32, KH: i32)
  block 64
  grid B * H
  requires B <= 1024 && H <= 128 && 1 <= KH && H % KH == 0""",
)
add(
    "window_cut_by_a_signed_division",
    "reads index",
    """(const float* x, float* y, int n, int taps, int gap, int pad) {
  int first = max(0, (pad - (int)blockIdx.x + gap - 1) / gap);
  int end = min(taps, (n + pad - (int)blockIdx.x + gap - @{1@0}) / gap);
  float sum = 0;
  _Pragma("unroll 1") for (int j = first; j < end; ++j) sum += x[(int)blockIdx.x + j * gap - pad];
  y[blockIdx.x] = sum;
}""",
    """(x: read f32[n], y: write f32[n], n: i32, taps: i32, gap: i32, pad: i32)
  block 1
  grid n
  requires n <= 65536 && taps <= 64 && 1 <= gap && gap <= 64 && 0 <= pad && pad <= 64""",
)
add(
    "ring_carried_through_an_outer_loop",
    "reads index",
    """(float* y, int tiles) {
  int stage = 0, phase = 0;
  _Pragma("unroll 1") for (int t = 0; t < tiles; ++t)
    _Pragma("unroll 1") for (int i = 0; i < 100; ++i) {
      y[stage + 3 * phase - (100 * t + i) % 6] += 1;
      if (++stage == @{3@4}) stage = 0, phase ^= 1;
    }
}""",
    """(y: mut f32[1], tiles: i32)
  block 1
  grid 1
  requires tiles <= 1000""",
)
add(
    "count_of_some_iterations",
    "reads index",
    """(float* y, int n) {
  int copies = 0;
  _Pragma("unroll 1") for (int i = 0; i < n; ++i) {
    y[copies] += 1;
    if (i @{>@>=} 3 && i + 2 < n) ++copies;
  }
}""",
    """(y: mut f32[n - 5], n: i32)
  block 1
  grid 1
  requires 6 <= n && n <= 100000""",
)
add(
    "grouped_program_ids",
    "has a race",
    """
@triton.jit
def k(y, m, n):
    span = 4 * tl.cdiv(n, 32)
    top, place = tl.program_id(0) // span * 4, tl.program_id(0) % span
    height = min(tl.cdiv(m, 32) - top, 4)
    i = ((top + place % height) * 32 + tl.arange(0, 32))[:, None]
    j = (place // @{height@4} * 32 + tl.arange(0, 32))[None, :]
    tl.store(y + i * n + j, tl.program_id(0), mask=(i < m) & (j < n))""",
    """(y: write i32[m, n], m: i32, n: i32)
  block 128
  grid ceil_div(m, 32) * ceil_div(n, 32)
  requires m <= 32768 && n <= 32768""",
)
add(
    "masks_packed_into_a_word",
    "writes index",
    """
@triton.jit
def k(x, y, m, n):
    i = (tl.program_id(0) * 64 + tl.arange(0, 64))[:, None]
    j = (tl.program_id(1) * 64 + tl.arange(0, 64))[None, :]
    tile = tl.load(x + i * n + j, mask=(i < m) & (j < n))
    tl.store(y + j.T * @{m@n} + i.T, tile.T, mask=(i.T < m) & (j.T < n))""",
    """(x: read f32[m, n], y: write f32[n, m], m: i32, n: i32)
  block 128
  grid ceil_div(m, 64), ceil_div(n, 64)
  requires m <= 32768 && n <= 32768""",
)
add(
    "nested_ranges",
    "reads index",
    """
@cuda.jit
def k(x, y):
    for r in range(cuda.blockIdx.x, x.shape[0], cuda.gridDim.x):
        for c in range(cuda.threadIdx.x, x.shape[1]@{@ + 1}, cuda.blockDim.x):
            y[r, c] = x[r, c]""",
    """(x: read f32[rows, cols], y: write f32[rows, cols])
  block 64
  grid min(rows, 128)
  requires rows <= 32768 && cols <= 32768""",
)


@pytest.mark.parametrize(
    ("twins", "form"),
    [pytest.param(each, form, id=f"{each.name}-{form}") for each in CASES.values() for form in each.forms],
)
def test_the_correct_twin_is_proved_and_the_faulty_one_refused(bench, twins, form):
    assert bench.link(*twins.write(bench, form, is_faulty=False), "--strict --no-guard --arch sm_80") == ""
    said = bench.link(*twins.write(bench, form, is_faulty=True), "--arch sm_80", status=1)
    assert re.search(f"^error: 'k' .*{twins.words}", said), said


def test_limits_keep_a_divisor_positive_and_leave_no_check(bench):
    source = """
    extern "C" __global__ void k(const float* x, float* y, int rows, int cols, int step) {
      int i = blockIdx.x * 256 + threadIdx.x;
      if (i < rows * cols) y[i] = x[i / cols * cols + i % cols / step];
    }
    """
    contract = """kernel k(x: read f32[rows, cols], y: write f32[rows, cols], rows: i32, cols: i32, step: i32)
      block 256
      grid ceil_div(rows * cols, 256)
    """
    bench.link(bench.write("k.cu", source), bench.contract(contract))
    body = bench.bodies()["k"]
    assert "within the kernel's limits" in body["verdicts"]["bounds"]["reason"]
    assert "step >= 1" in str(body)
