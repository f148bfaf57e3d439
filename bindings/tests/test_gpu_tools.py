"""NVIDIA's profiler, sanitizer and debugger name the source line, in each language of a kernel that inlines them all."""

import re

import numpy as np
import pytest

from workbench import ARCH, NUMBA, TRITON, needs_gpu

pytestmark = needs_gpu

# Each reads at an index that the test chooses, or has an instruction that no other has, on the line with "here".
SOURCES = {
    "kernel.cu": """
        extern "C" __device__ float from_numba(const float* x, int at);
        extern "C" __device__ float from_ptx(const float* x, int at);
        extern "C" __device__ float from_bitcode(const float* x, int at);
        extern "C" __device__ float from_simt(float x);
        extern "C" __device__ float from_triton(float x);

        extern "C" __global__ void chain(const float* x, const int* at, float* y) {
          float total = x[at[0]]; // here
          total += from_numba(x, at[1]);
          total += from_ptx(x, at[2]);
          total += from_bitcode(x, at[3]);
          *y = from_triton(from_simt(total));
        }
    """,
    "by_numba.py": NUMBA
    + """
@cuda.jit(device=True)
def from_numba(x, at):
    at += 1
    return x[at]  # here
""",
    "by_nvcc.cu": """
        extern "C" __device__ float from_ptx(const float* x, int at) {
          at += 2;
          return x[at]; // here
        }
    """,
    "by_clang.cu": """
        extern "C" __device__ float from_bitcode(const float* x, int at) {
          at += 3;

          return x[at]; // here
        }
    """,
    "safe.simt.cpp": """
        #include <ferrule/simt.hpp>

        extern "C" FERRULE_DEVICE float from_simt(float x) {
          return x * x; // here
        }
    """,
    "by_triton.py": TRITON
    + """
@triton.jit
def from_triton(x):
    return tl.sqrt(x)  # here
""",
}
CONTRACT = """
    kernel chain(x: read f32[8], at: read i32[4], y: write f32[1])
      block 1
      grid 1
    device from_numba(x: read f32[8], at: i32) -> f32
    device from_triton(x: f32) -> f32
"""
READERS = ["kernel.cu", "by_numba.py", "by_nvcc.cu", "by_clang.cu"]


@pytest.fixture
def lines(bench):
    """Links the kernel without guards, and gives the marked line of each source."""
    for name, text in SOURCES.items():
        bench.write(name, text)
    bench.shell("nvcc -arch=sm_80 -rdc=true -lineinfo -ptx by_nvcc.cu")
    bench.ferrule("compile by_clang.cu -o by_clang.bc")
    inputs = "kernel.cu by_numba.py by_nvcc.ptx by_clang.bc safe.simt.cpp by_triton.py"
    bench.link(inputs, bench.contract(CONTRACT), f"--no-guard --arch {ARCH}")
    return {name: (bench.folder / name).read_text().split("here")[0].count("\n") + 1 for name in SOURCES}


def under(bench, tool, stray=None, status=0):
    at = np.int32([1 << 20 if reader == stray else 0 for reader in READERS])
    launch = bench.command("chain", {"x": np.ones(8, np.float32), "at": at})
    return bench.shell(f"{tool} ferrule {launch}", status).stdout


def test_compute_sanitizer(bench, lines):
    assert "ERROR SUMMARY: 0 errors" in under(bench, "compute-sanitizer")
    for reader in READERS:
        printed = under(bench, "compute-sanitizer --error-exitcode 1", reader, status=1)
        assert re.search(rf"Invalid __global__ read.*\n.* at .* in {reader}:{lines[reader]}\n", printed), printed


def test_cuda_gdb(bench, lines):
    stops = " ".join(f"-ex 'tbreak {name}:{line}'" for name, line in lines.items())
    steps = "-ex continue " * len(lines)
    printed = under(bench, f"cuda-gdb -batch -ex 'set cuda break_on_launch application' -ex run {stops} {steps} --args")
    for name, line in lines.items():
        assert re.search(rf"CUDA thread hit .* at \S*{name}:{line}\n.*here", printed), printed


def test_nsight_compute(bench, lines):
    under(bench, "ncu --clock-control none --section SourceCounters --import-source yes -o report")
    printed = bench.shell("ncu --import report.ncu-rep --page source --print-source cuda,sass --csv").stdout
    for name, line in lines.items():
        page = next(page for page in printed.split('"File Path",') if name in page.partition("\n")[0])
        assert re.search(rf'^"{line}",".*here"', page, re.MULTILINE), printed
