"""Checks that are moved from an address in a loop to an index before it."""

import numpy as np
import pytest

import ferrule
from launches import ARCHITECTURES, assert_near, fenced, launch, load, output
from workbench import TRITON, random

ROW_SUMS = """
    extern "C" __global__ void k(const int* x, const int* ids, int* y, int w, int from) {
      int id = ids[threadIdx.x], sum = 0;
      for (int c = 0; c < w; ++c) if (id != -1 && c >= from) sum += x[id * w + c];
      y[threadIdx.x] = sum;
    }"""
ROW_SUMS_CONTRACT = (
    "kernel k(x: read i32[rows, w], ids: read i32[4], y: write i32[4], w: i32, from: i32)\n  block 4\n  grid 1"
)


def test_an_index_out_of_range_is_a_fault_only_if_the_access_is_made(bench):
    app = load(bench, "sm_80", bench.write("k.cu", ROW_SUMS), bench.contract(ROW_SUMS_CONTRACT))
    assert "min(extent(x, 0)" in bench.bodies()["k"]["recipe"]
    x, y = fenced(np.arange(6, dtype=np.int32).reshape(2, 3)), output(4, np.int32)
    launch(app.k, x, fenced(np.int32([1, -1, 0, 1])), y, 0)
    assert y.tolist() == [12, 0, 3, 12]
    launch(app.k, x, fenced(np.int32([1, 2, 0, -5])), y, 3)
    assert y.tolist() == [0] * 4
    for bad, index in ((2, 6), (-2, -6)):
        with pytest.raises(ferrule.KernelFault, match=f"index {index} is out of bounds for extent 6 of 'x'"):
            launch(app.k, x, fenced(np.int32([1, bad, 0, 1])), y, 0)


EXPERTS = """
    @triton.jit
    def k(a, b, c, slots, experts, tokens, depth):
        slot = tl.load(slots + tl.program_id(0) * 64 + tl.arange(0, 64))[:, None]
        expert = tl.load(experts + tl.program_id(0)).to(tl.int64)
        columns, inner = tl.arange(0, 64)[None, :], tl.arange(0, 32)
        left = a + slot * depth + inner[None, :]
        right = b + expert * 64 * depth + columns * depth + inner[:, None]
        total = tl.zeros((64, 64), tl.float32)
        for _ in range(0, depth, 32):
            total = tl.dot(tl.load(left, slot < tokens, 0), tl.load(right), total)
            left += 32
            right += 32
        tl.store(c + slot * 64 + columns, total, slot < tokens)"""
EXPERTS_CONTRACT = """
    kernel k(a: read f16[tokens, depth] align 16, b: read f16[count, 64, depth] align 16, c: write f32[tokens, 64] align 16,
        slots: read i32[tiles, 64] align 16, experts: read i32[tiles], tokens: i32, depth: i32)
      block 128
      grid tiles
      requires depth % 32 == 0"""


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_pipelined_matmul_checks_its_rows_and_its_expert_before_the_loop(bench, architecture):
    source = bench.write("k.py", EXPERTS, TRITON)
    app = load(bench, architecture, source, bench.contract(EXPERTS_CONTRACT), strict=False)
    assert all(f"(extent({array}, 0)" in bench.bodies()["k"]["recipe"] for array in "abc")
    a, b = fenced(random(50, 128, dtype=np.float16)), fenced(random(2, 64, 128, dtype=np.float16))
    c, slots = output((50, 64)), fenced(np.minimum(np.arange(64, dtype=np.int32)[::-1], 50).reshape(1, 64))
    launch(app.k, a, b, c, slots, fenced(np.int32([1])))
    assert_near(c, a.astype(np.float32) @ b[1].astype(np.float32).T, 1e-3)
    with pytest.raises(ferrule.KernelFault, match="out of bounds for extent 16384 of 'b'"):
        launch(app.k, a, b, c, slots, fenced(np.int32([2])))
    slots[0, 20] = -1
    with pytest.raises(ferrule.KernelFault, match=r"index -\d+ is out of bounds for extent 6400 of 'a'"):
        launch(app.k, a, b, c, slots, fenced(np.int32([1])))
