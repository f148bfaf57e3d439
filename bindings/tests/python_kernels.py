"""The module that the tests of launches from Python share."""

import functools
import tempfile
from pathlib import Path

import ferrule

SAFE = """
FERRULE_KERNEL() void saxpy(float a, Slice<float> x, Disjoint<float> y) {
  FERRULE_REQUIRES(x.size() == y.size());
  if (auto slot = y.mine()) *slot += a * x[slot.index()];
}
FERRULE_KERNEL() void flatten(StridedView<float, 2> x, Disjoint<float> y) {
  if (auto slot = y.mine()) *slot = x(slot.index() / x.columns(), slot.index() % x.columns());
}
FERRULE_KERNEL() void widen(Slice<bf16> x, Disjoint<float> y) { if (auto slot = y.mine()) *slot = x[slot.index()]; }
FERRULE_KERNEL() void pick(Slice<float> x, Disjoint<float> y, int lambda) { if (auto slot = y.mine()) *slot = x[lambda]; }
FERRULE_KERNEL(block(32)) void count(Atomic<int> total) { total[0] += 1; }
struct Body { int8_t kind; float place[2]; double mass; };
FERRULE_KERNEL() void weigh(Slice<Body> bodies, Body extra, uint64_t big, Disjoint<double> y) {
  if (auto slot = y.mine()) *slot = bodies[slot.index()].mass + extra.kind + extra.place[1] + extra.mass + (big >> 63);
}
"""
FOREIGN = """
#include <ferrule/contract.hpp>
FERRULE_CONTRACT(R"(
kernel shift(x: read f32[rows, n] align 16, bias: read f32[n] optional, y: write f32[rows, n], n: i32)
  block 32
  grid rows
  requires n <= 32
kernel spin(flag: mut i32[1], y: mut f32[n], rounds: i64)
  block 1
  grid 1
)");
extern "C" __global__ void shift(const float* x, const float* bias, float* y, int n) {
  const int at = blockIdx.x * n + threadIdx.x;
  if (threadIdx.x < n) y[at] = x[at] + (bias ? bias[threadIdx.x] : 0);
}
extern "C" __global__ void spin(volatile int* flag, float* y, long rounds) {
  for (long round = 0; round < rounds; ++round) *flag = *flag | 1;
  y[0] += 1;
}
"""
SLOW = 300_000
"""Rounds of `spin` that take a GPU about a tenth of a second."""


@functools.cache
def linked():
    with tempfile.TemporaryDirectory() as folder:
        inputs = [Path(folder, "safe.simt.cpp"), Path(folder, "foreign.cu")]
        for path, text in zip(inputs, (SAFE, FOREIGN), strict=True):
            path.write_text(text)
        return ferrule.link(inputs, cache=False)
