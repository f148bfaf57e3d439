"""The CPU device runs what Triton and the tile frontend make for sm_90a."""

import os
from pathlib import Path

import numpy as np
import pytest

from workbench import TRITON, elementwise, on_each_triton

EXAMPLES = Path(__file__).parents[2] / "docs/examples/tile"
WHICH = """
extern "C" __global__ void apply(const int* x, int* y, int n) {
  if (threadIdx.x == 0 && blockIdx.x == 0 && n > 0) y[0] = __CUDA_ARCH__;
}
"""


def run(bench, kernel, result, flags="", env=None, **arguments):
    bench.ferrule(f"{bench.command(kernel, arguments, 'cpu')} {flags} --save {result}=result.npy", env=env)
    return np.load(bench.folder / "result.npy")


def small_integers(*shape, dtype=np.float16):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize(("linked", "by_default"), [("sm_80,sm_90a", 800), ("sm_90a", 900)])
def test_it_takes_code_for_sm_80_unless_there_is_none_or_it_is_asked(bench, linked, by_default):
    bench.link(bench.source("k", WHICH), bench.contract(elementwise(x="i32", y="i32")), f"--arch {linked}")
    for asked, taken in (("", by_default), ("sm_90a", 900)):
        environment = os.environ | {"FERRULE_CPU_ARCH": asked}
        assert run(bench, "apply", "y", env=environment, x=np.zeros(1, np.int32))[0] == taken


def test_an_architecture_that_it_lacks_is_refused(bench):
    bench.link(bench.source("k", WHICH), bench.contract(elementwise(x="i32", y="i32")), "--arch sm_100")
    command = bench.command("apply", {"x": np.zeros(1, np.int32)}, "cpu")
    assert "was linked for sm_100, but the CPU device needs --arch sm_80" in bench.ferrule(command, 1).stderr
    errors = bench.ferrule(command, 2, env=os.environ | {"FERRULE_CPU_ARCH": "sm_100"}).stderr
    assert "FERRULE_CPU_ARCH is 'sm_100', but must be sm_80 or sm_90a" in errors


MATMUL = """
@triton.jit
def matmul(a, b, c, M, N, K):
    {}
    row, column = tl.program_id(0) * 64, tl.program_id(1) * 64
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    c.store([row, column], total.to(tl.float16))
"""
MATMUL_CONTRACT = """
kernel matmul(a: read f16[M, K] align 16, b: read f16[K, N] align 16, c: write f16[M, N] align 16, M: i32, N: i32, K: i32)
  option num_stages = 3
  block 128
  grid ceil_div(M, 64), ceil_div(N, 64)
  requires N % 16 == 0 && K % 16 == 0
""" + "".join(f'  trust {subject} "a checked run looks"\n' for subject in ("bounds", "races", "barriers"))


@on_each_triton
@pytest.mark.parametrize("maker", ["host", "kernel"])
def test_a_triton_matmul_with_tensor_descriptors(bench, maker):
    sizes = {"a": "MK", "b": "KN", "c": "MN"}
    made = "; ".join(
        f"{x} = tl.make_tensor_descriptor({x}, [{m}, {n}], [{n}, 1], [64, 64])" for x, (m, n) in sizes.items()
    )
    options = "".join(f'  option {name}_descriptor = "64, 64"\n' for name in sizes if maker == "host")
    source = bench.write("k.py", MATMUL.format(made if maker == "kernel" else "pass"), TRITON)
    bench.link(source, bench.contract(MATMUL_CONTRACT + options), "--arch sm_90a")
    a, b = small_integers(70, 272), small_integers(272, 80)
    for flags in ("", "--checked"):
        np.testing.assert_array_equal(run(bench, "matmul", "c", flags, a=a, b=b), a @ b)


def test_the_tile_gemm_with_its_producer_warp(bench):
    source = (EXAMPLES / "gemm.tile.cpp").read_text().replace("bf16", "f16")
    bench.link(bench.write("gemm.tile.cpp", source), "--arch sm_90a")
    assert "setmaxnreg" in bench.ferrule("inspect app.fer --ptx").stdout
    a, b = small_integers(130, 328), small_integers(328, 72)
    for flags in ("", "--checked"):
        c = run(bench, "gemm", "c", flags, a=a, b=b, c=np.zeros((130, 72), np.float16))
        np.testing.assert_array_equal(c, a @ b)
