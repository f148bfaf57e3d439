"""CUDA C++ that nvcc compiles, and that Clang alone would not."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from workbench import apply_kernel, elementwise, random

# nvcc has this built in.
BUILT_IN = "__device__ float twice(float x) { return __nv_is_extended_device_lambda_closure_type(int) ? 0 : 2 * x; }\n"
TEMPLATE = """
template <class T, int N> static __global__ void times(const T* x, T* y, int n) {
  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n) y[i] = twice(N * x[i]) / 2;
}
"""


def language(bench, kernel="apply"):
    return bench.bodies()[kernel]["language"]


@pytest.fixture
def without_nvcc(bench):
    """An environment whose toolkit has all but nvcc."""
    real, root = Path(shutil.which("nvcc")).resolve().parents[1], bench.folder / "toolkit"
    (root / "bin").mkdir(parents=True)
    for part in ("bin/ptxas", "include", "nvvm", "lib", "lib64"):
        if (real / part).exists():
            (root / part).symlink_to(real / part)
    return os.environ | {"CUDA_HOME": str(root)}


@pytest.mark.parametrize(
    ("declarations", "expression"),
    [
        (
            'void host(float* p, int n) { if (!isfinite(*p)) printf("%ld", (long)clock() + max(1, min(n, 2L))); }',
            "2 * x[i]",
        ),
        ("#include <omp.h>\nint host() { return omp_get_max_threads(); }", "2 * x[i]"),
        ("void host() { no such thing; undeclared(); }", "2 * x[i]"),
        (
            "struct Host { void run() { undeclared(); } };\ntemplate <class T> void call(T t) { t.missing(); }\nvoid go() { call(1); }",
            "2 * x[i]",
        ),
        (
            "#if __CUDACC_VER_MAJOR__ < 11 || !defined(__NVCC__) || __CUDA_ARCH_LIST__ < 800\n#error old\n#endif",
            "2 * x[i]",
        ),
        ("#include <cub/cub.cuh>\n#ifdef __NVCC__\n__device__ float f(float x) { return 2 * x; }\n#endif", "f(x[i])"),
        (
            "__device__ float f(float x) { assert(x == x); register float r = x; int2 two = {blockDim.y + 1, 0}; return two.x * r; }",
            "f(x[i])",
        ),
        (
            '__device__ int f() { int lane; asm("mov.u32 %0, %laneid;" : "=r"(lane)); return lane + 2 - threadIdx.x % 32; }',
            "f() * x[i]",
        ),
        (
            "struct B { __device__ virtual float f(float) = 0; };\nstruct D : B { __device__ float f(float x) override { return 2 * x; } };\n"
            "__device__ float g(float x) { D* d = new D; x = static_cast<B*>(d)->f(x); delete d; return x; }",
            "g(x[i])",
        ),
        ("__managed__ float factor = 2;", "factor * x[i]"),
        (
            "__device__ float f(const float* x, float* y) { __stcs(y, __ldlu(x)); __stwb(y, __ldca(x)); return __ldcv(x); }",
            "2 * f(x + i, y + i)",
        ),
        ("", "__builtin_exp2f(1 + 0 * (n & 1)) * x[i]"),
    ],
)
def test_clang_takes_what_nvcc_takes(bench, declarations, expression):
    assert "warning" not in bench.link(
        bench.write("a.cu", apply_kernel(declarations, expression)), bench.contract(elementwise())
    )
    assert language(bench) == "CUDA C++"
    assert (bench.run("apply", x=(x := random(70))) == 2 * x).all()


def test_tanhf_is_one_instruction(bench):
    bench.link(bench.write("a.cu", apply_kernel("", "__tanhf(x[i])")), bench.contract(elementwise()))
    assert "tanh.approx.f32" in bench.final_ptx()
    np.testing.assert_allclose(bench.run("apply", x=(x := random(70))), np.tanh(x), atol=1e-3)


def test_a_shared_object_is_one_for_the_block_and_is_never_constructed(bench):
    source = """
    struct Cell { int value = 7; __device__ ~Cell() { value = 9; } };
    __shared__ Cell outer;
    template <class T> __device__ int pass(int v) {
      __shared__ T cells[2];
      if (threadIdx.x == 1) cells[1].value = outer.value = v;
      __syncthreads();
      return [&] { return cells[1].value + outer.value; }();
    }
    extern "C" __global__ void k(int* y) { y[blockIdx.x * 2 + threadIdx.x] = pass<Cell>(blockIdx.x + 1); }
    """
    bench.link(bench.write("a.cu", source), bench.contract("kernel k(y: write i32[4])\n  block 2\n  grid 2\n"))
    assert language(bench, "k") == "CUDA C++"
    assert bench.run("k").tolist() == [2, 2, 4, 4]
    assert len(re.findall(r"^\s*\.(?:visible \.)?shared", bench.final_ptx(), re.MULTILINE)) == 2
    assert "cannot have an initialiser" in bench.refuse(
        bench.write("b.cu", source.replace("Cell outer", "Cell outer{3}"))
    )


def test_a_pipeline_with_shared_state_links(bench):
    source = """
    #include <cooperative_groups.h>
    #include <cuda/pipeline>
    extern "C" __global__ void k(const float* x, float* y) {
      __shared__ float stage[32];
      __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
      auto block = cooperative_groups::this_thread_block();
      auto pipeline = cuda::make_pipeline(block, &state);
      pipeline.producer_acquire();
      cuda::memcpy_async(block, stage, x, sizeof(stage), pipeline);
      pipeline.producer_commit();
      pipeline.consumer_wait();
      y[threadIdx.x] = stage[31 - threadIdx.x];
      pipeline.consumer_release();
    }
    """
    bench.link(bench.write("a.cu", source))
    assert language(bench, "k") == "CUDA C++"
    assert "mbarrier.init" in bench.final_ptx()


def test_the_built_in_atomics_keep_their_order_scope_and_sign(bench):
    source = """
    extern "C" __global__ void k(int* y) {
      const int t = threadIdx.x;
      __nv_atomic_add(y, t, __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE);
      __nv_atomic_fetch_sub(y + 1, 2, __NV_ATOMIC_ACQ_REL, __NV_THREAD_SCOPE_BLOCK);
      __nv_atomic_min(y + 2, -t, __NV_ATOMIC_RELAXED);
      __nv_atomic_max((unsigned*)y + 3, t - 1u, __NV_ATOMIC_RELEASE);
      __nv_atomic_xor(y + 4, 1 << t, __NV_ATOMIC_SEQ_CST, __NV_THREAD_SCOPE_DEVICE);
      __nv_atomic_sub((float*)y + 5, 0.25f, __NV_ATOMIC_RELAXED);
      int seen = __nv_atomic_load_n(y + 6, __NV_ATOMIC_ACQUIRE, __NV_THREAD_SCOPE_DEVICE);
      while (!__nv_atomic_compare_exchange_n(y + 6, &seen, seen + 3, false, __NV_ATOMIC_RELEASE, __NV_ATOMIC_ACQUIRE)) {}
      __nv_atomic_store_n((char*)(y + 7) + t, 1, __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_BLOCK);
      atomicMax_block((unsigned*)y + 8, t - 1u);
    }
    """
    bench.link(bench.write("a.cu", source), bench.contract("kernel k(y: mut i32[9])\n  block 4\n  grid 1\n"))
    assert language(bench, "k") == "CUDA C++"
    minus_one = int(np.float32(-1).view(np.int32))
    assert bench.run("k", y=np.zeros(9, np.int32)).tolist() == [6, -8, -3, -1, 15, minus_one, 12, 0x01010101, -1]
    opcodes = re.findall(r"\b(?:atom|fence|ld\.acq|st\.rel)\S*", bench.final_ptx().replace(".global", ""))
    assert {
        "atom.acq_rel.cta.add.u32",
        "atom.release.sys.max.u32",
        "fence.sc.gpu;",
        "ld.acquire.gpu.b32",
        "atom.acq_rel.sys.cas.b32",
        "st.release.cta.b8",
    } <= set(opcodes)


def test_a_kernels_qualifiers_reach_its_ptx_and_its_contract(bench):
    bench.write(
        "a.cu",
        "template <int N> __global__ void __cluster_dims__(N, 2) __maxnreg__(N * 20) k(int* y) { *y = 1; }\ntemplate __global__ void k<2>(int*);",
    )
    bench.link("a.cu --arch sm_90")
    assert "cluster 2, 2" in bench.bodies()["k"]["contract"]
    assert ".maxnreg 40" in bench.ferrule("inspect app.fer --ptx").stdout


def test_an_empty_functor_is_an_empty_struct_that_need_not_be_given(bench):
    source = 'struct Cube { __device__ float operator()(float v) const { return v * v * v; } };\nextern "C" __global__ void k(float* y, Cube cube, int n) { y[0] = cube(n); }'
    bench.link(
        bench.write("a.cu", source),
        bench.contract("struct Cube {}\nkernel k(y: write f32[1], cube: Cube, n: i32)\n  block 1\n  grid 1\n"),
    )
    assert "struct Cube {}" in bench.ferrule("inspect app.fer").stdout
    assert bench.run("k", n=3) == 27
    assert bench.run("k", n=2, cube="{}") == 8


def test_what_clang_cannot_take_goes_through_nvcc_and_is_still_checked(bench):
    source = bench.write("a.cu", apply_kernel(BUILT_IN, "twice(x[i])"))
    assert "warning" not in bench.link(source, bench.contract(elementwise()))
    assert language(bench) == "CUDA C++ via nvcc"
    assert bench.verdicts()["apply"]["bounds"] == "proved"
    assert (bench.run("apply", x=(x := random(70))) == 2 * x).all()
    assert "# 'a.cu' goes through nvcc, since Clang says: a.cu:1:" in bench.ferrule("inspect a.cu").stdout
    errors = bench.refuse(bench.write("a.cu", apply_kernel(BUILT_IN, "twice(x[i + 1])")), "app.contract")
    assert "'apply' reads index" in errors
    assert "a.cu:5:" in errors


def test_through_nvcc_templates_contracts_headers_and_odd_names_work(bench):
    folder = "my $(touch x) 'files'"
    bench.write(f"{folder}/twice.h", BUILT_IN)
    contract = (elementwise("triple") + '  from "times<float, FACTOR>"\n').replace("\n", "\\n").replace('"', '\\"')
    text = f'#include <ferrule/contract.hpp>\n#include "twice.h"\nnamespace {{{TEMPLATE}}}\nFERRULE_CONTRACT("{contract}");\n'
    (bench.folder / folder / "a.cu").write_text(text, encoding="utf-16", newline="\r\n")
    command = f'"{folder}/a.cu" "-DFACTOR=(1 + 2)" "-DUNUSED=`touch x`" --depfile app.d'
    bench.link(command)
    first = (bench.folder / "app.fer").read_bytes()
    assert language(bench, "triple") == "CUDA C++ via nvcc"
    assert (bench.run("triple", x=(x := random(70))) == 3 * x).all()
    assert "twice.h" in (bench.folder / "app.d").read_text()
    assert not (bench.folder / "x").exists()
    bench.link(command)
    assert (bench.folder / "app.fer").read_bytes() == first


def test_a_file_through_nvcc_exports_functions_and_keeps_its_static_kernels_apart(bench):
    for name in "ab":
        bench.write(
            f"{name}.cu",
            f"static {BUILT_IN}{TEMPLATE}"
            f'extern "C" __device__ float {name}(float x) {{ return twice(x); }}\nvoid go_{name}() {{ times<float, 1><<<1, 1>>>(0, 0, 0); }}',
        )
    caller = bench.write("c.cu", apply_kernel('extern "C" __device__ float a(float), b(float);', "a(b(x[i]))"))
    bench.link("a.cu b.cu", caller, bench.contract(elementwise()))
    assert (bench.run("apply", x=(x := random(70))) == 4 * x).all()


def test_what_llvm_cannot_emit_sends_the_link_through_nvcc(bench):
    # LLVM wants a library for this conversion.
    declarations = (
        "__device__ float twice(float x) { return x * (float)((__int128)blockDim.y << 64 >> (gridDim.x + 62)); }"
    )
    bench.link(bench.write("a.cu", apply_kernel(declarations, "twice(x[i])")), bench.contract(elementwise()))
    assert language(bench) == "CUDA C++ via nvcc"
    assert (bench.run("apply", x=(x := random(70))) == 2 * x).all()


def test_a_kernel_that_only_host_code_instantiates_is_not_lost(bench, without_nvcc):
    twice = "__device__ float twice(float x) { return 2 * x; }\n"
    source = bench.write("a.cu", twice + TEMPLATE + "void go() { times<float, 3><<<umin(1, 2), 1>>>(0, 0, 0); }")
    bench.link(source)
    assert language(bench, "times") == "CUDA C++ via nvcc"
    assert "only what 'from' instantiates" in bench.ferrule("link a.cu -o app.fer", env=without_nvcc).stderr
    bench.link(source, bench.contract(elementwise() + '  from "times<float, 3>"\n'))
    assert language(bench) == "CUDA C++"


def test_nor_is_one_from_a_library_of_the_users(bench):
    bench.write("library/times.cuh", "__device__ float twice(float x) { return 2 * x; }" + TEMPLATE)
    source = "#include <times.cuh>\nvoid go() { times<float, 3><<<umin(1, 2), 1>>>(0, 0, 0); }"
    bench.link(bench.write("a.cu", source), "-isystem library")
    assert list(bench.bodies()) == ["times"]


def test_what_neither_compiler_takes_is_refused_with_both_reasons(bench, without_nvcc):
    errors = bench.refuse(bench.write("a.cu", "void host() { broken(); }\n__global__ void k(int* y) { *y = missing; }"))
    assert "a.cu:2:34: error: use of undeclared identifier 'missing'" in errors
    assert "through nvcc: identifier" in errors
    bench.write("b.cu", apply_kernel(BUILT_IN, "twice(x[i])"))
    assert "nvcc might take this file" in bench.ferrule("link b.cu -o app.fer", 1, env=without_nvcc).stderr


def test_launches_are_read_with_a_toolkit_that_is_newer_than_clang(bench, without_nvcc):
    ptxas = bench.folder / "toolkit/bin/ptxas"
    real = ptxas.resolve()
    ptxas.unlink()
    ptxas.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "release 13.1, V13.1" || exec {real} "$@"\n')
    ptxas.chmod(0o755)
    source = "__global__ void k(int* y) { y[threadIdx.x] = 1; }\nvoid go(int* y) { k<<<1, 96>>>(y); }"
    assert "block 96" in bench.ferrule(f"inspect {bench.write('k.cu', source)}", env=without_nvcc).stdout
