"""Triton's softmax and RMSNorm, in the forms and warp counts among which the fastest is the peer."""

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl

Launches = dict[str, Callable[[], object]]


@triton.jit
def softmax(x, y, rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    at, inside = row * width + column, (row < rows) & (column < width)
    values = tl.load(x + at, inside, -float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values, 1, keep_dims=True))
    tl.store(y + at, powers / tl.sum(powers, 1, keep_dims=True), inside)


@triton.jit
def long_softmax(x, y, rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    first, columns = tl.program_id(0) * width, tl.arange(0, BLOCK)
    highest, total = -float("inf"), 0.0
    for start in range(0, width, BLOCK):
        values = tl.load(x + first + start + columns, start + columns < width, -float("inf")).to(tl.float32)
        higher = tl.maximum(highest, tl.max(values))
        total = total * tl.exp(highest - higher) + tl.sum(tl.exp(values - higher))
        highest = higher
    for start in range(0, width, BLOCK):
        values = tl.load(x + first + start + columns, start + columns < width).to(tl.float32)
        tl.store(y + first + start + columns, tl.exp(values - highest) / total, start + columns < width)


@triton.jit
def rms_norm(x, weight, y, rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    at, inside = row * width + column, (row < rows) & (column < width)
    values = tl.load(x + at, inside, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / width + 1e-6)
    tl.store(y + at, values * scale * tl.load(weight + column, column < width).to(tl.float32), inside)


@triton.jit
def long_rms_norm(x, weight, y, rows, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    first, columns = tl.program_id(0) * width, tl.arange(0, BLOCK)
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        values = tl.load(x + first + start + columns, start + columns < width, 0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / width + 1e-6)
    for start in range(0, width, BLOCK):
        inside = start + columns < width
        values = tl.load(x + first + start + columns, inside).to(tl.float32)
        weights = tl.load(weight + start + columns, inside).to(tl.float32)
        tl.store(y + first + start + columns, values * scale * weights, inside)


def launches(short: triton.JITFunction, long: triton.JITFunction, *arrays: torch.Tensor) -> Launches:
    """A program has a whole row, or several short ones, or it loops over a long one."""
    rows, width = arrays[0].shape
    block = triton.next_power_of_2(width)
    forms = [(short, max(2048 // block, 1), block, warps) for warps in ((4, 8) if block <= 8192 else (16, 32))]
    if block > 32768:
        forms = [(long, 1, 8192, 16), (long, 1, 16384, 32)]
    return {
        f"Triton, {warps} warps": partial(
            kernel[(triton.cdiv(rows, count),)], *arrays, rows, width, count, size, num_warps=warps
        )
        for kernel, count, size, warps in forms
    }


def softmax_peers(x: torch.Tensor, y: torch.Tensor) -> Launches:
    return launches(softmax, long_softmax, x, y)


def rms_norm_peers(x: torch.Tensor, weight: torch.Tensor, y: torch.Tensor) -> Launches:
    return launches(rms_norm, long_rms_norm, x, weight, y)
