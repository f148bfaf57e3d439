"""What is proved of foreign kernels for every size, what is refused, and what is left to trust."""

import os
import pty
import re
import subprocess

import pytest

from twins import PIPELINE_TWINS, TWINS
from workbench import apply_kernel, elementwise

EACH_FORM = [
    pytest.param(twins, form, id=f"{name}-{form}")
    for name, twins in (TWINS | PIPELINE_TWINS).items()
    for form in twins.forms
]


@pytest.mark.parametrize(("twins", "form"), EACH_FORM)
def test_the_correct_twin_is_proved_and_the_faulty_one_found_out(bench, twins, form):
    target = f"--arch {twins.architecture}"
    assert bench.link(*twins.write(bench, form, is_faulty=False), "--strict --no-guard", target) == ""
    flags = f"{target} --no-guard" if twins.only_warns else target
    said = bench.link(*twins.write(bench, form, is_faulty=True), flags, status=0 if twins.only_warns else 1)
    assert re.search(f"^{'warning' if twins.only_warns else 'error'}: 'k' .*{twins.words}", said), said
    if twins.only_warns:
        assert "trusted" in bench.verdicts()["k"].values()
        assert twins.words in bench.refuse(f"k.{form}", "app.contract", "--strict --no-guard", target)


def test_a_counterexample_has_sizes_a_thread_an_index_and_a_line(bench):
    errors = bench.refuse(bench.write("k.cu", apply_kernel("", "x[i + 1]")), bench.contract(elementwise()))
    found = re.fullmatch(
        r"error: 'apply' reads index (\d+) of 'x', which has (\d+) elements?\n"
        r"  k\.cu:3:\d+: the access by thread (\d+) of block 0, in CUDA C\+\+\n"
        r"  app\.contract:1:14: 'apply' has x: read f32\[n\]\n  with n = (\d)\n",
        errors,
    )
    index, size, thread, n = map(int, found.groups())
    assert index == size == n == thread + 1


SCATTER = """
extern "C" __global__ void k(const int* ids, float* y, int n) {
  int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) y[ids[i]] += 1;
}
"""
SCATTER_CONTRACT = "kernel k(ids: read i32[n], y: mut f32[size], n: i32)\n  block 256\n  grid ceil_div(n, 256)\n"


def test_an_index_array_needs_an_assume_and_is_then_trusted_for_that_reason(bench):
    source = bench.write("k.cu", SCATTER)
    warnings = bench.link(source, bench.contract(SCATTER_CONTRACT), "--no-guard")
    assert "assume all(v in ids" in warnings and "assume distinct(ids)" in warnings
    in_range = SCATTER_CONTRACT + "  assume all(id in ids: 0 <= id && id < size)\n"
    assert "assume all" not in bench.link(source, bench.contract(in_range), "--no-guard")
    assert "assume all" in bench.link(source, bench.contract(in_range.replace("id < size", "id <= size")), "--no-guard")
    assert "warning" not in bench.link(source, bench.contract(in_range + "  assume distinct(ids)\n"), "--no-guard")
    for subject in ("bounds", "races"):
        verdict = bench.bodies()["k"]["verdicts"][subject]
        assert verdict["verdict"] == "trusted" and "'assume'" in verdict["reason"]


def test_rows_of_a_sparse_matrix_are_apart_if_their_starts_ascend(bench):
    source = bench.write(
        "k.cu",
        """
        extern "C" __global__ void k(const int* starts, float* values) {
          for (long long j = starts[blockIdx.x] + (long long)threadIdx.x; j < starts[blockIdx.x + 1]; j += 32) values[j] *= 2;
        }
        """,
    )
    contract = "kernel k(starts: read i32[ends], values: mut f32[count])\n  block 32\n  grid ends - 1\n"
    contract += "  assume all(s in starts: 0 <= s && s <= count)\n  assume ascending(starts)\n"
    assert "warning" not in bench.link(source, bench.contract(contract))
    assert "'assume'" in bench.bodies()["k"]["verdicts"]["races"]["reason"]


WORKING = {
    "a lock": "if (t == 0) { while (atomicCAS(flag, 0, 1)) {} __threadfence(); y[0] += 1; __threadfence(); atomicExch(flag, 0); }",
    "the last block sums up": """
        __shared__ bool last;
        if (t == 0) { y[blockIdx.x] = 1; __threadfence(); last = atomicAdd(flag, 1) == gridDim.x - 1; }
        __syncthreads();
        if (last && t == 0) y[63] = y[0] + y[1];""",
    "a volatile tail": """
        volatile __shared__ float s[64];
        s[t] = t; __syncthreads();
        if (t < 16) { s[t] += s[t + 16]; s[t] += s[t + 8]; }
        if (t == 0) y[blockIdx.x] = s[0];""",
    "half a warp in step": """
        __shared__ float s[64];
        if (t < 16) { s[t] = t; __syncwarp(0xffff); y[16 * blockIdx.x + t] = s[15 - t]; }""",
    "all store one total": """
        __shared__ float s[64];
        s[t] = t; __syncthreads();
        float total = 0;
        for (int j = 0; j < 64; ++j) total += s[(j + t) % 64];
        y[0] = total;""",
    "a parameter without bounds": "if (blockIdx.x == 0) y[(t + shift) % 64] = t;",
}


@pytest.mark.parametrize("body", WORKING.values(), ids=WORKING)
def test_working_code_that_cannot_be_proved_is_trusted_and_not_refused(bench, body):
    source = f'extern "C" __global__ void k(float* y, int* flag, int shift) {{ int t = threadIdx.x; {body} }}'
    bench.link(
        bench.write("k.cu", source),
        bench.contract("kernel k(y: mut f32[64], flag: mut i32[1], shift: i32)\n  block 64\n  grid 2"),
        "--no-guard",
    )
    assert bench.verdicts()["k"]["races"] == "trusted"


DECEPTIVE = {
    "a shuffle of what a loop carries": "int v = t; for (int i = 0; i < n; ++i) { y[t] += x[v - t]; v = __shfl_sync(~0u, v, 0) + 1; }",
    "unreachable": "if (t >= n) __builtin_unreachable(); y[t] = x[t];",
    "assume": "__builtin_assume(t < n); if (t < n) y[t] = x[t];",
    "the wrong state space": "__shared__ float s[32]; s[t] = y[t]; __syncthreads(); y[t] = __ldg(s + 31 - t);",
    "a parameter called shared": "extern __shared__ float s[]; s[t] = y[t]; __syncthreads(); y[t] = s[31 - t];",
}


def link_body(bench, body):
    source = "#include <cassert>\n__constant__ float table[32];\n"
    source += (
        f'extern "C" __global__ void k(const float* x, float* y, int n, int shared) {{ int t = threadIdx.x; {body} }}'
    )
    contract = (
        "kernel k(x: read f32[n], y: mut f32[32], n: i32, shared: i32)\n  requires shared >= 256\n  block 32\n  grid 1"
    )
    bench.link(bench.write("k.cu", source), bench.contract(contract))
    return bench.verdicts()["k"]


@pytest.mark.parametrize("body", DECEPTIVE.values(), ids=DECEPTIVE)
def test_what_only_seems_to_be_in_bounds_is_not_proved(bench, body):
    assert link_body(bench, body)["bounds"] == "guarded"


@pytest.mark.parametrize(
    "check", ["assert(t < n);", "if (t >= n) __builtin_trap();", "if (t >= n) return; __builtin_assume(n > 0);"]
)
def test_a_thread_that_is_stopped_goes_no_further(bench, check):
    assert set(link_body(bench, check + " y[t] = x[t];").values()) == {"proved"}


@pytest.mark.parametrize("batch_stride", [4488, -4488])
def test_a_vector_along_an_inner_axis_of_a_large_array_is_a_fault_only_in_its_padding(bench, batch_stride):
    source = f"""extern "C" __global__ void k(const short* a, uint4* y) {{
      y[threadIdx.x] = *(const uint4*)(a + 68 * {batch_stride} + (threadIdx.x + 60) * 64);
    }}"""
    array = f"read i16[70, 64, 70] strides [64, 1, {batch_stride}] align 16"
    contract = bench.contract(f"kernel k(a: {array}, y: write u32[10, 4] align 16)\n  block 10\n  grid 1")
    bench.link(bench.write("k.cu", source), contract)
    stray = bench.refuse(bench.write("k.cu", source.replace("threadIdx.x + 60", "70")), contract)
    assert f"reads index {68 * batch_stride + 4480} of 'a', counted from its start, which is none of" in stray


def test_a_launch_that_the_contract_leaves_open_is_only_warned_of(bench):
    source = bench.write("k.cu", 'extern "C" __global__ void k(float* y) { y[blockIdx.x] = 1; }')
    assert "'grid' and 'block'" in bench.link(source, bench.contract("kernel k(y: write f32[n])"), "--no-guard")
    contract = bench.contract("kernel k(y: write f32[?])\n  block 1\n  grid 4")
    assert "warning" not in bench.link(source, contract, "--no-guard")
    assert bench.verdicts()["k"]["bounds"] == "trusted"


def test_a_fault_that_takes_an_empty_array_is_only_warned_of(bench):
    source = bench.write("k.cu", 'extern "C" __global__ void k(float* y, int n) { y[n - 1] = 1; }')
    contract = "kernel k(y: write f32[n], n: i32)\n  block 1\n  grid 1\n"
    assert "requires n >= 1" in bench.link(source, bench.contract(contract), "--no-guard")
    bench.link(source, bench.contract(contract + "  requires n > 0"), "--strict --no-guard")


def test_a_trust_clause_excuses_a_violation_and_is_never_improved_on(bench):
    for index in ("i + 1", "i"):
        bench.link(
            bench.write("k.cu", apply_kernel("", f"x[{index}]")),
            bench.contract(elementwise() + '  trust bounds "padded"'),
        )
        assert bench.bodies()["apply"]["verdicts"]["bounds"]["reason"] == "padded"
        assert bench.verdicts()["apply"]["races"] == "trusted"


def test_nsw_and_assume_in_bitcode_are_not_believed(bench):
    source = bench.write(
        "k.ll",
        """
        target triple = "nvptx64-nvidia-cuda"
        define ptx_kernel void @k(ptr %y, i32 %columns) {
          %row = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
          %at = mul nuw nsw i32 %row, %columns
          %fine = icmp sge i32 %at, 0
          call void @llvm.assume(i1 %fine)
          %p = getelementptr inbounds float, ptr %y, i32 %at
          store float 1.0, ptr %p
          ret void
        }
        """,
    )
    contract = "kernel k(y: write f32[rows, columns], columns: i32)\n  block 1\n  grid rows\n  requires columns > 0\n"
    assert "tells the optimiser" in bench.refuse(source, bench.contract(contract), "--strict --no-guard")
    text = (bench.folder / source).read_text()
    assert "requires columns * rows <= " in bench.refuse(
        bench.write("bare.ll", re.sub(".*llvm.assume.*", "", text)), "app.contract --strict --no-guard"
    )
    bench.link(source, bench.contract(contract + "  requires rows * columns <= 2147483648"), "--strict --no-guard")


def test_a_safe_kernel_is_proved_with_a_foreign_callee_that_loops(bench):
    safe = bench.write(
        "k.simt.cpp",
        """
        #include <ferrule/simt.hpp>
        extern "C" FERRULE_DEVICE float total(Slice<float> row);
        FERRULE_KERNEL() void k(View2D<float> x, Disjoint<float> y) {
          FERRULE_REQUIRES(x.rows() == y.size());
          if (auto slot = y.mine()) *slot = total(x[slot.index()]);
        }
        """,
    )
    callee = 'extern "C" __device__ float total(const float* p, size_t n) { float s = 0; for (size_t j = 0; j < n; ++j) s += p[j]; return s; }'
    contract = bench.contract("device total(p: read f32[n], n: u64) -> f32")
    bench.link(safe, bench.write("total.cu", callee), contract, "--strict --no-guard")
    assert "total.cu:1" in bench.refuse(safe, bench.write("total.cu", callee.replace("j < n", "j <= n")), contract)


def test_a_row_lent_after_many_doubtful_accesses_leaves_races_trusted(bench):
    source = """
        extern "C" __device__ void fill(int* p, int n) { for (int j = 0; j < n; ++j) p[j] = 3; }
        extern "C" __global__ void k(int* y, const int* x, const int* ids, int* z, int columns, long ld) {
          z[blockIdx.x] = x[ids[0]] + x[ids[1]] + x[ids[2]] + x[ids[3]] + x[ids[4]] + x[ids[5]];
          fill(y + blockIdx.x * ld, columns);
        }"""
    contract = """
        kernel k(y: mut i32[rows, columns] strides [ld, 1], x: read i32[n], ids: read i32[6], z: write i32[rows],
                 columns: i32, ld: i64)
          block 1
          grid rows
        device fill(p: write i32[n], n: i32)"""
    assert "assume all(" in bench.link(bench.write("k.cu", source), bench.contract(contract), "--no-guard")
    races = bench.bodies()["k"]["verdicts"]["races"]
    assert races["verdict"] == "trusted" and "which element of 'y'" in races["reason"]


HARD = """
extern "C" __global__ void k(float* y, int a, int b, int c) {
  long long t = threadIdx.x + 1;
#pragma unroll
  for (int j = 1; j < 60; ++j)
    if ((t * a + j) * (t * b + j) * (t * c - j) % (a + b + c + j) == a * b + j) y[(t * a * j + b * c) % (a * b + c + j)] = j;
}
"""


def test_a_proof_that_is_too_hard_ends_and_a_terminal_sees_it_go_on(bench):
    contract = "kernel k(y: write f32[a * b * c], a: i32, b: i32, c: i32)\n  block 32\n  grid 1\n  requires a > 99 && b > 99 && c > 99"
    ours, theirs = pty.openpty()
    command = [
        "ferrule",
        "link",
        bench.write("k.cu", HARD),
        bench.contract(contract),
        "--arch",
        "sm_80",
        "-o",
        "app.fer",
    ]
    assert subprocess.run(command, cwd=bench.folder, stderr=theirs, timeout=300).returncode == 0
    shown = os.read(ours, 1 << 16).decode()
    assert "proving 'k'" in shown and "\x1b[K" in shown[shown.rindex("proving") :]
    assert bench.verdicts()["k"]["races"] == "trusted"


def test_a_load_from_an_array_that_the_kernel_writes_may_split_a_barrier(bench):
    source = """extern "C" __global__ void k(int* flag, int* y) {
      if (threadIdx.x == 0) atomicExch(flag, 1);
      if (*(volatile int*)flag) __syncthreads();
      y[threadIdx.x] = 1;
    }"""
    contract = "kernel k(flag: mut i32[1], y: write i32[128])\n  block 128\n  grid 1\n"
    bench.link(bench.write("k.cu", source), bench.contract(contract))
    assert bench.verdicts()["k"]["barriers"] == "trusted"


@pytest.mark.parametrize(
    "contract",
    [
        pytest.param(elementwise() + f"  requires {'!' * 60}(n > 0)\n", id="negations"),
        pytest.param(elementwise().replace("write f32[n]", "write f32[max(n, extent(y, 0))]"), id="its own extent"),
    ],
)
def test_a_contracts_expressions_are_each_evaluated_once(bench, contract):
    bench.link(bench.write("k.cu", apply_kernel("", "x[i]")), bench.contract(contract), "--strict --no-guard")
    assert set(bench.verdicts()["apply"].values()) == {"proved"}
