"""The tensor cores' instructions and cp.async, lane by lane, against the PTX manual's figures."""

import ml_dtypes
import numpy as np
import pytest

from twins import TRUSTED
from workbench import random

# What A and B hold, what C and D hold, and the shape.
PRODUCTS = [
    ("f16", np.float16, "f32", np.float32, (16, 16)),
    ("f16", np.float16, "f16", np.float16, (16, 8)),
    ("bf16", ml_dtypes.bfloat16, "f32", np.float32, (16, 8)),
    ("tf32", np.float32, "f32", np.float32, (16, 4)),
    ("f64", np.float64, "f64", np.float64, (8, 4)),
    ("s8", np.int8, "s32", np.int32, (16, 32)),
    ("u8", np.uint8, "s32", np.int32, (8, 16)),
]


def fragments(matrix, run):
    """Lane 4g + t has the t-th run of row g, from each block of 8 rows and 4 runs, down and then across."""
    rows, columns = matrix.shape
    return np.ascontiguousarray(
        matrix.reshape(rows // 8, 8, columns // (4 * run), 4, run).transpose(1, 3, 2, 0, 4)
    ).reshape(32, -1)


def link_warp(bench, body, word="u32", clauses=""):
    ctype = {"u32": "unsigned", "u64": "unsigned long long"}[word]
    source = f'extern "C" __global__ void k(const {ctype}* x, {ctype}* y) {{ const int lane = threadIdx.x; {body} }}'
    contract = f"kernel k(x: read {word}[?] align 16, y: mut {word}[?])\n  block 32\n  grid 1\n"
    bench.link(bench.write("k.cu", source), bench.contract(contract + clauses), "--no-guard")


@pytest.mark.parametrize(("name", "dtype", "summed", "sum_dtype", "shape"), PRODUCTS, ids=str)
def test_mma(bench, name, dtype, summed, sum_dtype, shape):
    rows, depth = shape
    word, constraint = (np.uint64, "l") if name == "f64" else (np.uint32, "r")
    a, b, c = (np.rint(3 * random(*sizes)) for sizes in ((rows, depth), (8, depth), (rows, 8)))
    a, b = (abs(m) if name == "u8" else m for m in (a, b[::-1]))
    run = word().itemsize // np.dtype(dtype).itemsize
    parts = [fragments(m.astype(t), r).view(word) for m, t, r in ((a, dtype, run), (b, dtype, run), (c, sum_dtype, 2))]
    x = np.hstack(parts)
    outputs, starts = parts[2].shape[1], np.cumsum([parts[2].shape[1]] + [part.shape[1] for part in parts])
    lists = ", ".join(
        "{" + ", ".join(f"%{i}" for i in range(start, end)) + "}"
        for start, end in zip([0, *starts], starts, strict=False)
    )
    written = ", ".join(f'"={constraint}"(y[lane * {outputs} + {i}])' for i in range(outputs))
    read = ", ".join(f'"{constraint}"(x[lane * {x.shape[1]} + {i}])' for i in range(x.shape[1]))
    opcode = f"mma.sync.aligned.m{rows}n8k{depth}.row.col.{summed}.{name}.{name}.{summed}"
    link_warp(bench, f'asm volatile("{opcode} {lists};" : {written} : {read});', f"u{8 * word().itemsize}")
    y = bench.run("k", x=x, y=np.zeros_like(parts[2]))
    np.testing.assert_array_equal(y.view(sum_dtype), fragments((a @ b.T + c).astype(sum_dtype), 2))


STAGE = """
    __shared__ __align__(16) unsigned staged[128];
    const unsigned mine = __cvta_generic_to_shared(staged + 4 * lane);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(mine), "l"(x + 4 * lane), "r"(lane == 3 ? 6 : 16) : "memory");
    asm volatile("cp.async.commit_group;" ::: "memory");
    asm volatile("cp.async.wait_group WAIT;" ::: "memory");
    __syncwarp();
    asm volatile("ldmatrix.sync.aligned.m8n8.x2FORM.shared.b16 {%0, %1}, [%2];" : "=r"(y[2 * lane]), "=r"(y[2 * lane + 1]) : "r"(mine + SHIFT) : "memory");
    """


def link_stage(bench, form="", wait=0, shift=0, clauses=""):
    link_warp(
        bench, STAGE.replace("FORM", form).replace("WAIT", str(wait)).replace("SHIFT", str(shift)), clauses=clauses
    )
    return {"x": np.arange(256, dtype=np.uint16).view(np.uint32), "y": np.zeros((32, 2), np.uint32)}


@pytest.mark.parametrize("form", ["", ".trans"])
def test_cp_async_and_ldmatrix(bench, form):
    matrices = np.arange(128, dtype=np.uint16).reshape(2, 8, 8)
    matrices[0, 3, 3:] = 0
    expected = fragments(np.vstack(matrices.swapaxes(1, 2) if form else matrices), 2)
    np.testing.assert_array_equal(bench.run("k", **link_stage(bench, form)).view(np.uint16), expected)


def test_the_cpu_device_shows_a_missing_wait_and_a_misaligned_row(bench):
    arguments = link_stage(bench, wait=1, clauses=TRUSTED)
    assert "= 4294967295, 4294967295," in bench.ferrule(bench.command("k", arguments, "cpu")).stdout
    assert "not 16 aligned bytes of shared memory" in bench.fault(
        "k", "cpu", **link_stage(bench, shift=4, clauses=TRUSTED)
    )
