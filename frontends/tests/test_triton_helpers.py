"""A `@triton.jit` helper on scalars, as a device function for other languages."""

import re

import numpy as np
import pytest

from workbench import on_each_triton

TRITON = "import ferrule, triton, triton.language as tl\n"
CALLER = """
#include <ferrule/simt.hpp>
extern "C" FERRULE_DEVICE float helper(float x, short steps);
FERRULE_KERNEL() void k(Disjoint<float> y) { if (auto slot = y.mine()) *slot = helper(*slot, short(slot.index() - 1)); }
"""


def helper(bench, body, contract="device helper(x: f32, steps: i16) -> f32\n  const BIAS = 0.5"):
    source = f"""
@triton.jit
def halve(x):
    return x / 2

@ferrule.contract({contract!r})
@triton.jit
def helper(x, steps, BIAS: tl.constexpr):
    {body}
"""
    return bench.write("helper.py", source, TRITON), bench.write("k.simt.cpp", CALLER)


@on_each_triton
def test_each_thread_takes_its_own_path_through_it(bench):
    body = """if steps < 0:
        return -1.0
    for _ in range(steps.to(tl.int32)):
        x = halve(x)
    return tl.sqrt(x) + BIAS"""
    bench.link(*helper(bench, body), "--strict")
    assert bench.run("k", y=np.float32([9, 9, 8, 64, 8])).tolist() == [-1, 3.5, 2.5, 4.5, 1.5]
    assert "call" not in bench.final_ptx()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return tl.sum(tl.arange(0, 64) * x)", "can use neither tensors nor the id of a program"),
        ("return x + tl.program_id(0)", "can use neither tensors nor the id of a program"),
        ("return tl.zeros([4], tl.float32)", "helper.py:9: error: .*it must return one scalar"),
        ("return x, x", "it must return one scalar"),
        ("pass", "'helper' returns nothing"),
        ("if x > 0:\n        return x", "can reach its end without returning a value"),
    ],
)
def test_what_one_thread_cannot_do_is_refused(bench, body, message):
    assert re.search(message, bench.refuse(*helper(bench, body)), re.DOTALL)


def test_an_array_is_refused(bench):
    contract = "device helper(x: read f32[1], steps: i16) -> f32\n  const BIAS = 0"
    assert "takes scalars and returns one" in bench.refuse(helper(bench, "return tl.load(x)", contract)[0])


def test_a_negative_zero_keeps_its_sign(bench):
    bench.link(*helper(bench, "return -0.0"))
    assert np.signbit(bench.run("k", y=np.float32([1]))).all()


def test_an_annotation_that_would_cut_an_integer_is_refused(bench):
    inputs = helper(bench, "return x + steps")
    source = bench.folder / inputs[0]
    source.write_text(source.read_text().replace("x, steps, BIAS", "x, steps: tl.int8, BIAS"))
    assert "annotates 'steps' as i8, which cannot hold every i16" in bench.refuse(*inputs)
