"""A Numba kernel, a Numba device function and a Triton kernel."""

import math

import triton
import triton.language as tl
from numba import cuda

import ferrule

soft_cap = ferrule.declare("device soft_cap(x: f32, limit: f32) -> f32")


@cuda.jit
def standardise(x, mean, deviation):
    column, row = cuda.grid(2)
    if column < x.shape[1]:
        x[row, column] = (x[row, column] - mean[column]) / deviation[column]


@cuda.jit(device=True)
def gelu(x):
    return 0.5 * x * (1 + math.erf(x / math.sqrt(2)))


@triton.jit
def softmax(x, y, cols, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * cols + column
    inside = column < cols
    logits = tl.where(inside, soft_cap(tl.load(x + at, mask=inside), 3.0), -float("inf"))
    weights = tl.exp(logits - tl.max(logits))
    tl.store(y + at, weights / tl.sum(weights), mask=inside)
