"""Triton kernels whose indices come from data, or from arithmetic that is too hard to prove."""

import triton
import triton.language as tl


@triton.jit
def gather_rows(table, ids, y, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    source = tl.load(ids + row)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(table + source * width + column, mask=column < width)
        tl.store(y + row * width + column, values, mask=column < width)


@triton.jit
def paged_attention(q, keys, values, pages, lengths, out, heads, max_pages, PAGE: tl.constexpr, DIM: tl.constexpr):
    sequence, head = tl.program_id(0), tl.program_id(1)
    feature, slot = tl.arange(0, DIM), tl.arange(0, PAGE)
    query = tl.load(q + (sequence * heads + head) * DIM + feature).to(tl.float32)
    length = tl.load(lengths + sequence)
    largest, weight, total = -float("inf"), 0.0, tl.zeros((DIM,), tl.float32)
    for number in range(0, tl.cdiv(length, PAGE)):
        page = tl.load(pages + sequence * max_pages + number).to(tl.int64)
        at = ((page * heads + head) * PAGE + slot[:, None]) * DIM + feature[None, :]
        is_used = number * PAGE + slot < length
        scores = tl.sum(tl.load(keys + at, mask=is_used[:, None], other=0).to(tl.float32) * query[None, :], 1)
        scores = tl.where(is_used, scores, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores))
        weights, decay = tl.exp(scores - new_largest), tl.exp(largest - new_largest)
        rows = tl.load(values + at, mask=is_used[:, None], other=0).to(tl.float32)
        total = total * decay + tl.sum(weights[:, None] * rows, 0)
        largest, weight = new_largest, weight * decay + tl.sum(weights)
    tl.store(out + (sequence * heads + head) * DIM + feature, (total / weight).to(tl.bfloat16))


@triton.jit
def moe_matmul(
    a,
    b,
    c,
    slots,
    experts,
    routed,
    n,
    k,
    TOP_K: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
):
    slot = tl.load(slots + tl.program_id(1) * TILE_M + tl.arange(0, TILE_M))
    is_token = slot < routed
    expert = tl.load(experts + tl.program_id(1)).to(tl.int64)
    columns = tl.program_id(0) * TILE_N + tl.arange(0, TILE_N)
    inner = tl.arange(0, TILE_K)
    left = a + (slot[:, None] // TOP_K) * k + inner[None, :]
    right = b + expert * n * k + columns[None, :] * k + inner[:, None]
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for _ in range(0, k, TILE_K):
        total = tl.dot(tl.load(left, mask=is_token[:, None], other=0), tl.load(right), total)
        left += TILE_K
        right += TILE_K
    tl.store(c + slot[:, None] * n + columns[None, :], total.to(tl.bfloat16), mask=is_token[:, None])


@triton.jit
def grouped_matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    a_step,
    b_step,
    c_step,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    GROUP: tl.constexpr,
):
    """Programs that run together share rows, and a tile that is past an edge wraps around to load."""
    per_group = GROUP * tl.cdiv(n, TILE_N)
    first, member = tl.program_id(0) // per_group * GROUP, tl.program_id(0) % per_group
    height = min(tl.cdiv(m, TILE_M) - first, GROUP)
    rows = (first + member % height) * TILE_M + tl.arange(0, TILE_M)
    columns = member // height * TILE_N + tl.arange(0, TILE_N)
    inner = tl.arange(0, TILE_K)
    left = a + ((rows % m)[:, None] * a_step + inner[None, :])
    right = b + (inner[:, None] * b_step + (columns % n)[None, :])
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for step in range(0, tl.cdiv(k, TILE_K)):
        is_inside = inner < k - step * TILE_K
        total = tl.dot(tl.load(left, is_inside[None, :], 0.0), tl.load(right, is_inside[:, None], 0.0), total)
        left += TILE_K
        right += TILE_K * b_step
    is_stored = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + rows[:, None] * c_step + columns[None, :], total.to(tl.bfloat16), is_stored)
