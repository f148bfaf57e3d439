"""Checked launches from Python, and FERRULE_CHECKED."""

import functools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import ferrule
from twins import TRUSTED

SOURCE = """
#define KERNEL extern "C" __global__ void
KERNEL pick(const int* x, int* y, int at) { y[0] = x[at]; }
KERNEL spread(int* y, int step) { y[threadIdx.x * step] = threadIdx.x; }
KERNEL copy(const int* ids, int* y) { y[0] = ids[0]; }

__device__ int launches;
KERNEL count(int* y) { y[0] = ++launches; }

__device__ int* kept;
KERNEL keep(int* y) { kept = (int*)malloc(4); *kept = 40; }
KERNEL take(int* y) { y[0] = ++*kept; free(kept); }

__device__ __noinline__ int before(const int* y) { return y[-1]; }
__device__ __noinline__ int first(const int* y) { return y[0] + 1; }
__device__ int (*chosen)(const int*);
KERNEL choose(int* y) { chosen = y[0] ? before : first; }
KERNEL call(int* y) { y[0] = chosen(y); }
"""
KERNELS = [
    "pick(x: read i32[m, n] strides [a, b], y: write i32[1], at: i32)\n  block 1",
    "spread(y: mut i32[n] strides [a], step: i32)\n  block 4",
    "copy(ids: read i32[n] strides [a], y: write i32[1])\n  block 1\n  assume ascending(ids)",
    *(f"{name}(y: mut i32[1])\n  block 1" for name in ("count", "keep", "take", "choose", "call")),
]


@functools.cache
def linked():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(SOURCE)
        Path(folder, "k.contract").write_text("".join(f"kernel {each}\n  grid 1\n{TRUSTED}" for each in KERNELS))
        return ferrule.link(sorted(Path(folder).iterdir()), arch=["sm_80"], cache=False)


def checked(name):
    return linked()[name].on(checked=True)


def integers(count):
    return np.arange(count, dtype=np.int32)


def test_checked_and_plain_launches_alternate_with_the_same_arguments():
    y = integers(4)
    for _ in range(3):
        linked().spread(y, 0)
        with pytest.raises(ferrule.KernelFault, match="has a race on index 0 of 'y'"):
            checked("spread")(y, 0)
        checked("spread").on(checked=False)(y, 0)


def test_both_kinds_of_launch_share_the_modules_variables():
    y, seen = integers(1), []
    for is_checked in (True, False, True, True, False):
        linked().count.on(checked=is_checked)(y)
        seen.append(y[0])
    assert seen == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("is_checked", [False, True])
def test_memory_from_an_earlier_launchs_malloc_is_updated_and_freed_once(is_checked):
    y = integers(1)
    linked().keep.on(checked=is_checked)(y)
    checked("take")(y)
    assert y[0] == 41


def test_a_function_pointer_that_one_kind_of_launch_stored_serves_the_other():
    y = integers(1)
    checked("choose")(y)
    linked().call(y)
    assert y[0] == 1
    linked().choose(y)
    with pytest.raises(ferrule.KernelFault, match="read index -1 of 'y'"):
        checked("call")(y)


@pytest.mark.parametrize(
    "view",
    [
        lambda whole: whole[1:4, 2:5],
        lambda whole: whole[::2, ::3].T,
        lambda whole: whole[4:0:-2, ::-1],
        lambda whole: np.broadcast_to(whole[2, 1::2], (3, 3)),
        lambda whole: np.lib.stride_tricks.sliding_window_view(whole[1], 3),
    ],
)
def test_a_strided_array_is_its_elements_and_not_its_gaps(view):
    x, y = view(integers(36).reshape(6, 6)), integers(1)
    for place in range(36):
        if place in x:
            checked("pick")(x, y, place - x[0, 0])
            assert y[0] == place
        else:
            with pytest.raises(ferrule.KernelFault, match=f"read offset {place - x[0, 0]} of 'x', where it has no"):
                checked("pick")(x, y, place - x[0, 0])


def test_a_strided_result_is_written_in_place():
    whole = np.full(8, -1, np.int32)
    checked("spread")(whole[::2], 2)
    assert whole.tolist() == [0, -1, 1, -1, 2, -1, 3, -1]


def test_an_array_in_a_read_only_mapping_is_left_alone(tmp_path):
    np.save(tmp_path / "x.npy", integers(4).reshape(2, 2))
    y = integers(1)
    checked("pick")(np.load(tmp_path / "x.npy", mmap_mode="r"), y, 3)
    assert y[0] == 3


def test_an_assume_clause_is_held_against_a_strided_array():
    ids, y = np.array([5, 9, 6, 0, 7], np.int32), integers(1)
    checked("copy")(ids[::2], y)
    with pytest.raises(ferrule.ContractError, match=r"ids\[0\] is 7 and ids\[1\] is 6"):
        checked("copy")(ids[::-2], y)
    assert y[0] == 5


def test_a_cpu_tensor_is_checked():
    torch = pytest.importorskip("torch")
    with pytest.raises(ferrule.KernelFault, match="wrote index 3 of 'y', which has 3 elements"):
        checked("spread")(torch.zeros(8, dtype=torch.int32)[:3], 1)


def test_a_kernels_own_check_is_raised_as_usual(app):
    x = np.ones(4, np.float32)
    with pytest.raises(ferrule.KernelFault, match="index 4 is out of bounds"):
        app.pick.on(checked=True)(x, x.copy(), 4)
    app.pick.on(checked=True)(x, x.copy(), 3)


def test_a_gpu_is_refused():
    with pytest.raises(ferrule.ContractError, match="a checked launch runs on the CPU device, not on cuda:0"):
        checked("count").on(device="cuda")


@pytest.mark.parametrize(
    ("value", "status", "message"), [("1", 1, "has a race on"), ("0", 0, ""), ("yes", 1, "must be 0 or 1")]
)
def test_the_environment_checks_an_unedited_program(bench, value, status, message):
    linked().save(bench.folder / "app.fer")
    program = """
        import ferrule, numpy
        app = ferrule.load("app.fer")
        for step in (1, 1, 0):
            app.spread(numpy.zeros(4, "i4"), step)
        """
    command = f"{sys.executable} {bench.write('main.py', program)}"
    assert message in bench.shell(command, status, env=os.environ | {"FERRULE_CHECKED": value}).stderr
