"""What the optimiser must make of foreign code to match nvcc, and that it still computes the same."""

import itertools
import re

import numpy as np
import pytest

import ferrule
from workbench import random

ONE_BLOCK = "\n  block 32\n  grid 1\n"


def count(bench, pattern):
    return len(re.findall(pattern, bench.final_ptx()))


@pytest.mark.parametrize("vector", ["uint4", "double2", "Halves"])
def test_an_aligned_copy_of_16_bytes_is_one_load_and_one_store(bench, vector):
    source = f"""
    struct alignas(16) Halves {{ short items[8]; }};
    extern "C" __global__ void k(const {vector}* x, {vector}* y) {{ y[threadIdx.x] = x[threadIdx.x]; }}
    extern "C" __global__ void through_variable(const {vector}* x, {vector}* y, int n) {{ {vector} v = x[0]; if (n > 0) y[n] = v; }}
    """
    bench.link(bench.write("a.cu", source), "--no-guard")
    assert count(bench, r"(ld|st)\.global") == count(bench, r"(ld|st)\.global(\.nc)?\.(v4\.b32|v2\.b64|v8\.b16)") == 4


def test_arrays_that_loops_step_through_stay_in_registers(bench):
    source = """
    extern "C" __global__ void k(const float* a, const float* b, float* y, int n) {
      float sums[8][8] = {};
      for (int k = 0; k < n; ++k)
        for (int i = 0; i < 8; ++i)
          for (int j = 0; j < 8; ++j) sums[i][j] += tanhf(a[k * 8 + i]) * b[k * 8 + j] + a[k * 8 + j] * b[k * 8 + i];
      for (int i = 0; i < 64; ++i) y[i] = sums[i / 8][i % 8];
    }
    """
    contract = "kernel k(a: read f32[n, 8], b: read f32[n, 8], y: write f32[8, 8], n: i32)\n  block 1\n  grid 1\n  requires n < 100\n"
    bench.link(bench.write("a.cu", source), bench.contract(contract))
    assert count(bench, r"\.local") == 0
    a, b = random(5, 8), random(5, 8) + 1
    np.testing.assert_allclose(bench.run("k", a=a, b=b), np.tanh(a).T @ b + b.T @ a, atol=1e-4)


def test_a_const_table_is_in_global_memory_and_a_constant_one_is_not(bench):
    source = """
    static const __device__ int table[20000] = {1, 2};
    static __constant__ const int weights[2] = {3, 4};
    extern "C" __global__ void k(int* y) { y[threadIdx.x] = table[threadIdx.x] + weights[threadIdx.x % 2]; }
    """
    bench.link(bench.write("a.cu", source), bench.contract("kernel k(y: write i32[32])" + ONE_BLOCK))
    assert (count(bench, r"ld\.global\.nc"), count(bench, r"ld\.const")) == (1, 1)
    assert bench.run("k")[:3].tolist() == [4, 6, 3]


def test_halves_are_packed_by_a_move(bench):
    source = """
    #include <cuda_fp16.h>
    extern "C" __global__ void k(const float* x, half2* y) {
      half2 pair = __halves2half2(__float2half(x[0]), __float2half(x[1]));
      y[0] = __hmul2(pair, __high2half2(y[1]));
      y[1] = __hadd2(__low2half2(pair), __lowhigh2highlow(y[0]));
    }
    """
    bench.link(
        bench.write("a.cu", source),
        bench.contract("kernel k(x: read f32[2], y: mut f16[4] align 4)\n  block 1\n  grid 1\n"),
    )
    assert count(bench, r"65537|\bor\.b32") == 0
    assert bench.run("k", x=np.array([2, 3], np.float32), y=np.array([0, 0, 5, 7], np.float16)).tolist() == [
        14,
        21,
        23,
        16,
    ]


def test_restrict_on_an_array_that_is_only_read_outlasts_a_barrier(bench):
    source = 'extern "C" __global__ void k(const float* __restrict__ x, float* __restrict__ y) { y[0] = x[1]; __syncthreads(); asm volatile("setmaxnreg.inc.sync.aligned.u32 64;"); y[1] = y[0] + x[0]; }'
    bench.link(bench.write("a.cu", source), "--arch sm_90a --no-guard")
    ptx = bench.ferrule("inspect app.fer --ptx").stdout
    assert (ptx.count("ld.global.nc"), ptx.count("ld.global")) == (2, 3)


def test_what_a_launch_checks_is_known_to_the_optimiser(bench):
    source = """
    extern "C" __global__ void k(int* y, int n) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) y[i] = i / (int)blockDim.x + n % 8 + (n > 4096) + blockIdx.y;
    }
    """
    contract = (
        "kernel k(y: write i32[n], n: i32)\n  block 32\n  grid ceil_div(n, 32)\n  requires n % 8 == 0 && 4096 >= n\n"
    )
    bench.link(bench.write("a.cu", source), bench.contract(contract))
    assert count(bench, r"div\.|rem\.|%ntid|ctaid\.y|selp") == 0
    assert (bench.run("k", y=np.zeros(4096, np.int32)) == np.arange(4096) // 32).all()


@pytest.mark.parametrize(
    ("counter", "end", "test"),
    [
        ("int", "int", "<"),
        ("int", "int", "<="),
        ("unsigned", "unsigned", "<"),
        ("int", "long", "<"),
        ("int", "unsigned long", "<"),
        ("unsigned", "long", "<"),
        ("long", "long", "<"),
    ],
)
def test_an_unrolled_loop_takes_the_same_steps_even_where_its_counter_wraps(bench, counter, end, test):
    source = f"""
    extern "C" __global__ void k(const long* cases, const unsigned* x, unsigned* y) {{
      const long* own = cases + 3 * blockIdx.x;
      {counter} step = own[2];
      {end} end = own[1];
      unsigned hash = 0;
      for ({counter} i = own[0]; i {test} end; i += step) hash = hash * 31 + x[i & 63] + (unsigned)i;
      y[blockIdx.x] = hash;
    }}
    """
    contract = "kernel k(cases: read i64[n, 3], x: read u32[64], y: write u32[n])\n  block 1\n  grid n\n"
    bench.link(bench.write("a.cu", source), bench.contract(contract))
    assert count(bench, r"ld\.global\S*\.b32") >= 5

    def convert(value, spelling):
        bits = 64 if "long" in spelling else 32
        return value % 2**bits if "unsigned" in spelling else (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    def expected(i, last, step):
        """None if the loop runs for long."""
        i, last, result = convert(i, counter), convert(last, end), 0
        for _ in range(300):
            if not convert(i, end) < last + (test == "<="):
                return result
            result = (result * 31 + int(x[i & 63]) + i) % 2**32
            i = convert(i + step, counter)
        return None

    x = np.arange(64, dtype=np.uint32) * 7919
    places = [0, 1, 37, -50, -(2**31), 2**31 - 100, 2**31 - 1, 2**32 - 90, 2**32 - 1, 2**63 - 60, 2**63 - 1, 2**30 + 5]
    steps = [1, 3, 8, 33, -7, 2**26 + 1, 2**28, 2**28 + 1, 2**30 + 3]
    cases = {
        case: result for case in itertools.product(places, places, steps) if (result := expected(*case)) is not None
    }
    assert len(cases) > 500
    assert bench.run("k", cases=np.array(list(cases), np.int64), x=x).tolist() == list(cases.values())


def test_restrict_on_a_callees_parameter_does_not_lift_a_load_over_a_barrier(bench):
    source = """
    __noinline__ __device__ int wait_for(const int& __restrict__ other, int n) {
      int sum = 0;
      for (int k = 0; k < n; ++k) { __syncthreads(); sum += other; }
      return sum;
    }
    extern "C" __global__ void k(int* y, int n) {
      __shared__ int line[32];
      line[threadIdx.x] = threadIdx.x + 100;
      y[threadIdx.x] = wait_for(line[31 - threadIdx.x], n);
    }
    """
    bench.link(bench.write("a.cu", source), bench.contract("kernel k(y: write i32[32], n: i32)" + ONE_BLOCK))
    assert bench.run("k", n=1).tolist() == list(range(131, 99, -1))


@pytest.mark.parametrize("between", ["", "__syncthreads();"])
def test_inplace_overrides_restrict(bench, between):
    source = f'extern "C" __global__ void k(const int* __restrict__ a, int* b, int* y) {{ int t = threadIdx.x; b[t] = a[t] + 1; {between} y[t] = a[t]; }}'
    contract = "kernel k(a: read i32[32], b: mut i32[32], y: write i32[32])\n  inplace a, b" + ONE_BLOCK
    bench.link(bench.write("a.cu", source), bench.contract(contract))
    both, y = np.zeros(32, np.int32), np.zeros(32, np.int32)
    assert (count(bench, r"ld\.global\.nc"), count(bench, r"ld\.global")) == (0, 2)
    ferrule.load(bench.folder / "app.fer").k(both, both, y)
    assert (y == 1).all()


@pytest.mark.parametrize(("kind", "name", "dtype"), [("float", "f32", np.float32), ("double", "f64", np.float64)])
def test_every_set_of_a_floats_classes_is_told_apart(bench, kind, name, dtype):
    # Of the masks' two lowest bits, which stand for the two kinds of NaN, both are set or neither is.
    masks = [mask for mask in range(1024) if mask % 4 in (0, 3)]
    tests = "".join(
        f"%t{at} = call i1 @llvm.is.fpclass.{name}({kind} %value, i32 {mask})\n%b{at} = zext i1 %t{at} to i8\n"
        f"%p{at} = getelementptr [512 x i8], ptr %y, i32 %lane, i32 {at}\nstore i8 %b{at}, ptr %p{at}\n"
        for at, mask in enumerate(masks)
    )
    source = f"""define ptx_kernel void @k(ptr %x, ptr %y) {{
      %lane = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %own = getelementptr {kind}, ptr %x, i32 %lane
      %value = load {kind}, ptr %own
      {tests} ret void
    }}"""
    contract = f'kernel k(x: read {name}[13], y: write u8[13, 512])\n  block 13\n  grid 1\n  trust races "for speed"\n'
    bench.link(bench.write("k.ll", source), bench.contract(contract))
    limits = np.finfo(dtype)
    tiny, normal = limits.smallest_subnormal, limits.smallest_normal
    positive = np.array([0, tiny, normal - tiny, normal, limits.max, np.inf], dtype)
    x = np.concatenate([positive, -positive, [dtype(np.nan)]])
    bits = [6, 7, 7, 8, 8, 9, 5, 4, 4, 3, 3, 2, 1]
    assert bench.run("k", x=x).tolist() == [[mask >> bit & 1 for mask in masks] for bit in bits]
