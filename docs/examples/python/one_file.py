"""Defines a kernel, links it and launches it."""

import numpy as np
import triton
import triton.language as tl
from numba import cuda

import ferrule

square = ferrule.declare("device squared(x: f32) -> f32")


@ferrule.contract("device squared(x: f32) -> f32")
@cuda.jit(device=True)
def squared(x):
    return x * x


@ferrule.contract("""
kernel add_squares(x: read f32[n], y: mut f32[n], n: i32)
  const BLOCK = 256
  grid ceil_div(n, BLOCK)
""")
@triton.jit
def add_squares(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(y + at, mask=at < n) + square(tl.load(x + at, mask=at < n)), mask=at < n)


app = ferrule.link(__file__)
x, y = np.arange(1000, dtype=np.float32), np.ones(1000, np.float32)
app.add_squares(x, y)
print(y[:4])
