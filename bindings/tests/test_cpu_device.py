import signal
import subprocess

import numpy as np
import pytest

from workbench import elementwise, random

INTEGERS = np.random.default_rng(1).integers(0, 6, 256, dtype=np.int32)
WARPS = INTEGERS.reshape(-1, 32)
LANES = np.arange(32)
WHOLE_BLOCKS = elementwise(x="i32", y="i32") + "  requires n % 128 == 0\n"


def block_kernel(body):
    return f"""extern "C" __global__ void apply(const int* x, int* y, int n) {{
      int t = threadIdx.x, i = blockIdx.x * 128 + t, v = x[i];
      {body}
    }}"""


def ballot(truth):
    return (
        (truth.astype(np.uint32) << LANES.astype(np.uint32)).sum(axis=-1, keepdims=True, dtype=np.uint32).view(np.int32)
    )


COLLECTIVES = {
    "__shfl_xor_sync(~0u, v, 5)": WARPS[:, LANES ^ 5],
    "__shfl_up_sync(~0u, v, 3, 8)": WARPS[:, np.where(LANES % 8 >= 3, LANES - 3, LANES)],
    "__shfl_down_sync(~0u, v, 4)": WARPS[:, np.where(LANES < 28, LANES + 4, LANES)],
    "__shfl_sync(~0u, v, 18, 16)": WARPS[:, LANES // 16 * 16 + 2],
    "t % 32 < 16 ? __shfl_sync(0xffff, v, 1) : __shfl_sync(0xffff0000, v, 31)": WARPS[:, np.where(LANES < 16, 1, 31)],
    "__ballot_sync(~0u, v > 2)": ballot(WARPS > 2),
    "__all_sync(~0u, v < 6) + 2 * __any_sync(~0u, v > 6)": 1,
    "__match_any_sync(~0u, v)": ballot(WARPS[:, :, None] == WARPS[:, None, :])[..., 0],
    "__reduce_add_sync(~0u, v)": WARPS.sum(axis=1, keepdims=True),
    "__reduce_min_sync(~0u, v - 3)": WARPS.min(axis=1, keepdims=True) - 3,
    "__syncthreads_count(v == 1)": (INTEGERS.reshape(2, 128) == 1).sum(axis=1).repeat(4)[:, None],
    "__syncthreads_or(i == 200) + 2 * __syncthreads_and(i != 3)": np.repeat([0, 3], 4)[:, None],
}


@pytest.mark.parametrize("form", ["cu", "ptx"])
def test_warp_and_block_collectives(bench, form):
    body = "".join(f"y[{row} * n + i] = {expression}; __syncwarp();\n" for row, expression in enumerate(COLLECTIVES))
    contract = WHOLE_BLOCKS.replace("write i32[n]", f"write i32[{len(COLLECTIVES)}, n]")
    bench.link(bench.source("k", block_kernel(body), form), bench.contract(contract))
    for row, (expression, expected) in zip(bench.run("apply", x=INTEGERS), COLLECTIVES.items(), strict=True):
        np.testing.assert_array_equal(row.reshape(WARPS.shape), np.broadcast_to(expected, WARPS.shape), expression)


@pytest.mark.parametrize("form", ["cu", "ptx"])
def test_atomics_and_a_lock_count_every_thread(bench, form):
    kernel = """
        extern "C" __global__ void count(int* y, float* sum) {
          __shared__ int local;
          int i = (blockIdx.y * gridDim.x + blockIdx.x) * 60 + (threadIdx.z * 4 + threadIdx.y) * 5 + threadIdx.x;
          if (i % 60 == 0) local = 0;
          __syncthreads();
          atomicAdd(&local, 1), atomicMax(y + 1, i), atomicMin(y + 2, -i), atomicInc((unsigned*)y + 3, 6), atomicAdd(sum, .5f);
          while (atomicCAS(y + 4, 0, 1) != 0) {}
          __threadfence();
          *(volatile int*)(y + 5) = *(volatile int*)(y + 5) + 1;
          __threadfence();
          atomicExch(y + 4, 0);
          __syncthreads();
          if (i % 60 == 0) atomicAdd(y, local);
        }"""
    bench.link(
        bench.source("k", kernel, form),
        bench.contract("kernel count(y: mut i32[6], sum: atomic f32[1])\n  block 5, 4, 3\n  grid 3, 2"),
    )
    zeros = {"y": np.zeros(6, np.int32), "sum": np.zeros(1, np.float32)}
    assert bench.run("count", **zeros).tolist() == [360, 359, -359, 360 % 7, 0, 360]
    assert bench.run("count", "sum", **zeros).tolist() == [180]


def test_named_barriers_local_arrays_and_early_exits(bench):
    body = """
      __shared__ int box[64];
      int table[8];
      for (int k = 0; k < 8; ++k) table[k] = k * x[(i + k) % n];
      if (t < 64) { box[t] = table[v]; asm volatile("bar.arrive 1, 128;" ::: "memory"); y[i] = 0; return; }
      asm volatile("bar.sync 1, 128;" ::: "memory");
      y[i] = box[127 - t];"""
    contract = bench.contract(elementwise(x="i32", y="i32") + "  requires n % 128 == 0")
    bench.link(bench.source("k", block_kernel(body), "ptx"), contract)
    sent = (INTEGERS * INTEGERS[(np.arange(256) + INTEGERS) % 256]).reshape(2, 128)[:, :64]
    np.testing.assert_array_equal(bench.run("apply", x=INTEGERS).reshape(2, 128)[:, 64:], sent[:, ::-1])


def test_printf_formats_as_a_gpu_does(bench):
    kernel = r"""#include <cstdio>
        extern "C" __global__ void say(int k) { printf("%d|%5.2f|%s|%llx|%c|%-3u|%%\n", -k, k / 4.f, "text", 1ull << 40, 'a', k); }"""
    bench.link(bench.source("k", kernel), bench.contract("kernel say(k: i32)\n  block 1\n  grid 1"))
    assert bench.ferrule(bench.command("say", {"k": 7})).stdout == "-7| 1.75|text|10000000000|a|7  |%\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (i == 130) __trap();", "kernel 'apply' trapped\n  k.cu:4:21: in thread (2, 0, 0) of block (1, 0, 0)"),
        ("assert(i != 5);", "kernel 'apply' failed the assertion 'i != 5'\n  k.cu:4: in thread (5, 0, 0)"),
        ("y[i + n] = v;", "kernel 'apply' accessed an invalid or misaligned address"),
        ('asm volatile("bar.sync %0;" :: "r"(t / 64 + (v > 9)));', "kernel 'apply' is deadlocked in block"),
        ("y[i] = __shfl_sync(v > 9 ? ~0u : 1, v, 0);", "with the mask 0x1, which leaves out its own lane"),
    ],
)
def test_a_fault_is_an_error_that_names_the_kernel(bench, body, message):
    bench.link(
        bench.source("k", "#include <cassert>\n" + block_kernel(body)),
        bench.contract(WHOLE_BLOCKS + '  trust bounds "to see it fault"'),
    )
    assert message in bench.fault("apply", device="cpu", x=INTEGERS)


def test_endless_recursion_is_an_error(bench):
    kernel = (
        "__device__ int down(int v, int* y) { return v == -1 ? 0 : (y[v & 1] = down(v + 2, y)) + 1; }\n"
        + block_kernel("y[i] = down(2 * v, y);")
    )
    bench.link(bench.source("k", kernel), bench.contract(elementwise(x="i32", y="i32").replace("write", "mut")))
    assert "kernel 'apply' overflowed its stack" in bench.fault("apply", device="cpu", x=INTEGERS, y=INTEGERS)


def test_ctrl_c_stops_an_endless_loop(bench):
    kernel = '#include <cstdio>\nextern "C" __global__ void apply(const float*, float*, int) { printf("%9000d", 1); for (;;) {} }'
    bench.link(bench.source("k", kernel), bench.contract(elementwise()))
    command = ["ferrule", *bench.command("apply", {"x": random(1)}, "cpu").split()]
    with subprocess.Popen(
        command, cwd=bench.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "error: kernel 'apply' was interrupted\n"
    assert process.returncode == -signal.SIGINT
