"""What is proved, what is only trusted, what is inferred, and what the optimiser may do with it."""

import numpy as np
import pytest

from workbench import Workbench, apply_kernel, elementwise, random

PRELUDE = """
#include <cassert>
#include <cstdio>
__device__ float (*chosen)(float*);
__device__ float* stash;
__device__ __noinline__ float depth(float* p, int n) { return n < 2 ? *p : depth(p, n - 1) * depth(p + 1, n - 2); }
struct Cursor { float* at; };
"""
# A kernel's body, the verdict on one property, and part of the reason.
KERNELS = {
    "indirect": ("y[i] = chosen(x);", "access", "trusted", "function pointer"),
    "recursive": ("y[i] = depth(x, n);", "access", "trusted", "recursive"),
    "unmodelled": (
        'asm volatile("discard.global.L2 [%0], 128;" :: "l"(x));',
        "access",
        "trusted",
        "'discard.global.L2",
    ),
    "tma_store": (
        'asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%1];" :: "l"(x), "r"(0));',
        "access",
        "trusted",
        "tensor map",
    ),
    "loaded": ("stash[i] = 0;", "access", "trusted", "unknown origin"),
    "scrambled": ("*(float*)((size_t)x * n) = 0;", "access", "trusted", "unknown origin"),
    "shuffled": ("*(float*)__shfl_sync(~0u, (size_t)x, 0) = 0;", "access", "trusted", "unknown origin"),
    "smuggled": ("int apart = x - y; y[apart] = 0;", "access", "trusted", "unknown origin"),
    "half_known": ("(n ? y : stash)[i] = 0;", "access", "trusted", "unknown origin"),
    "reassigned": ("Cursor c{x}; float v = *c.at; c.at = y; *c.at = v;", "access", "proved", ""),
    "two_tables": (
        "float *in[2] = {x, x + 1}, *out[2] = {y, y + 1}; out[n & 1][i] = in[n & 1][i];",
        "access",
        None,
        "",
    ),
    "printed": ('printf("%p", x); y[i] = 0;', "access", "proved", ""),
    "dead_branch": (
        "auto put = [](float* p, bool really) { if (really) *p = 0; }; put(x, false);",
        "access",
        "proved",
        "",
    ),
    "early_return": (
        "if (t >= 100) return; y[i] = 1; __syncthreads(); y[i] += x[0];",
        "barriers",
        "trusted",
        "only some threads",
    ),
    "data_branch": ("if (x[i] > 0) __syncthreads(); y[i] = 0;", "barriers", "trusted", "only some threads"),
    "divergent_loop": (
        "for (int j = t; j < n; j += 128) { y[j] = 0; __syncthreads(); }",
        "barriers",
        "trusted",
        "only some threads",
    ),
    "tainted_by_join": (
        "int j = 0; while (x[i + j] > 0) ++j; if (j > 2) __syncthreads(); y[i] = 0;",
        "barriers",
        "trusted",
        "only some threads",
    ),
    "partial_mask": ("if (t < 16) y[i] = __shfl_sync(0xffff, x[i], 0);", "barriers", "proved", ""),
    "uniform_loop": (
        "for (int j = n; j > 0; j /= 2) { if (t < j) y[t] += 1; __syncthreads(); }",
        "barriers",
        "proved",
        "",
    ),
    "first_warp": ("assert(i < n); if (t < 32) y[i] = __shfl_xor_sync(~0u, x[i], 1);", "barriers", "proved", ""),
    "indexed": ("y[i] = x[i];", "bounds", "trusted", "it reads index"),
    "one_cell": ("y[0] = t;", "races", "trusted", "has a race"),
}


@pytest.fixture(scope="module", params=["cu", "ptx"])
def bodies(request, tmp_path_factory):
    bench = Workbench(tmp_path_factory.mktemp("verdicts"))
    heading = 'extern "C" __global__ void {}(float* x, float* y, int n) {{ int t = threadIdx.x, i = blockIdx.x * 128 + t; {} }}\n'
    bench.write("kernels.cu", PRELUDE + "".join(heading.format(name, body) for name, (body, *_) in KERNELS.items()))
    if request.param == "ptx":
        bench.shell("nvcc -arch=sm_90 -rdc=true -ptx kernels.cu")
    contracts = "".join(f"kernel {name}(x: read f32[n], y: mut f32[n], n: i32)\n  block 128\n" for name in KERNELS)
    bench.link(f"kernels.{request.param} --arch sm_90 --no-guard", bench.contract(contracts))
    return bench.bodies()


@pytest.mark.parametrize("name", KERNELS)
def test_what_is_not_understood_is_trusted_and_working_code_is_not_refused(bodies, name):
    _, subject, expected, reason = KERNELS[name]
    verdict = bodies[name]["verdicts"][subject]
    assert verdict["verdict"] in ([expected] if expected else ["proved", "trusted"])
    assert reason in verdict["reason"]


def test_private_memory_and_libdevice_are_proved_and_link_under_strict(bench):
    callee = 'extern "C" __device__ void order(float* p) { float low = fminf(p[0], p[1]); p[1] = fmaxf(p[0], p[1]), p[0] = low; }'
    caller = """extern "C" __device__ void order(float* p);
        extern "C" __global__ void k(float a) { float pair[2], c; sincosf(a, pair, &c); pair[1] = c; order(pair); if (pair[0] > 2) __trap(); }"""
    contracts = bench.contract("kernel k(a: f32)\n  block 1\n  grid 1")
    assert (
        bench.link(
            bench.source("caller", caller),
            bench.source("callee", callee.replace("p[1] = fmaxf(p[0], p[1]), p[0] = low;", "if (low > 2) __trap();")),
            contracts,
            "--strict --no-guard",
        )
        == ""
    )
    assert "__nv_sincosf" in bench.verdicts()
    bench.link("caller.cu", bench.source("callee", callee), contracts)
    verdicts = bench.verdicts()
    assert set(verdicts["k"].values()) == {"proved"}
    assert (verdicts["order"]["bounds"], verdicts["order"]["races"]) == ("proved", "proved")


@pytest.mark.parametrize("index", ["4", "-1"])
def test_an_access_outside_a_local_array_is_seen_before_the_optimiser_deletes_it(bench, index):
    helper = f"struct Ref {{ float* p; }};\n__device__ float get() {{ float w[4] = {{}}; Ref r{{w}}; r.p[{index}] = 1; return w[0]; }}"
    errors = bench.refuse(bench.source("k", helper + '\nextern "C" __global__ void k(float* y) { *y = get(); }'))
    assert f"'k' writes at byte {4 * int(index)} of 'w', which has 16 bytes" in errors


def test_a_kernel_inherits_what_its_callee_leaves_trusted(bench):
    callee = bench.source(
        "callee",
        'extern "C" __device__ float f(float v) { asm volatile("discard.global.L2 [%0], 128;" :: "l"(0L)); return v; }',
        "ptx",
    )
    bench.link(
        bench.source("caller", apply_kernel('extern "C" __device__ float f(float);', "f(x[i])")),
        callee,
        bench.contract(elementwise()),
    )
    assert {verdicts["access"] for verdicts in bench.verdicts().values()} == {"trusted"}


LIBRARY = """
extern "C" __device__ float sum4(const float* p) { float4 v = *(const float4*)p; return v.x + v.y + v.z + v.w; }
extern "C" __device__ float together(float v) { __syncthreads(); return v * 2; }
extern "C" __global__ void k(float* in, float* out, double* both, int* count, int n) {
  int i = threadIdx.x;
  if (i < n) out[i] = 2 * in[i], both[i] += 1, atomicAdd(count, 1);
}
"""


@pytest.mark.parametrize("form", ["cu", "bc", "ptx"])
def test_inspect_infers_a_contract_that_links_as_it_is(bench, form):
    unit = bench.source("library", LIBRARY, form)
    draft = bench.ferrule(f"inspect {unit}").stdout
    bodies = bench.bodies(unit)
    assert [entry.get("access") for entry in bodies["k"]["parameters"]] == ["read", "write", "mut", "atomic", None]
    assert [entry["type"] for entry in bodies["k"]["parameters"][:3]] == ["f32", "f32", "f64"]
    assert ": read f32[4] align 16) -> f32\n" in draft
    assert "  collective block\n" in draft
    bench.link(unit, bench.contract(draft))


def test_inferred_access_is_enforced_at_launch_and_never_makes_device_arguments_exclusive(bench):
    callee = bench.source("callee", 'extern "C" __device__ float add(float* a, float* b) { return *a += *b; }', "ptx")
    caller = apply_kernel(
        'extern "C" __device__ float add(float*, float*);', "[](float v) { return add(&v, &v); }(x[i])"
    )
    contracts = elementwise().replace("read ", "").replace("write ", "") + "device add(a: f32[1], b: f32[1]) -> f32"
    bench.link(bench.source("caller", caller), callee, bench.contract(contracts))
    np.testing.assert_array_equal(bench.run("apply", x=random(5)), 2 * random(5))


SCALE4 = """extern "C" __global__ void apply(const float* x, float* y, int n) {
  size_t i = blockIdx.x * 128 + threadIdx.x;
  if (i < n / 4) for (int j = 0; j < 4; ++j) y[4 * i + j] = 2 * x[4 * i + j];
}"""


def test_proved_ownership_and_declared_alignment_give_read_only_vector_loads(bench):
    aligned = elementwise().replace("[n]", "[n] align 16")
    bench.link(bench.source("k", SCALE4), bench.contract(aligned))
    assert "ld.global.nc.v4" in bench.final_ptx()
    np.testing.assert_array_equal(bench.run("apply", x=random(400)), 2 * random(400))
    for clause in ("inplace y, x", 'trust access "why not"'):
        bench.link("k.cu", bench.contract(f"{aligned}  {clause}"))
        assert "ld.global.nc" not in bench.final_ptx()


@pytest.mark.parametrize("qualifier", ["", "__restrict__"])
def test_an_exchange_through_global_memory_survives_a_barrier(bench, qualifier):
    kernel = f"""extern "C" __global__ void swap(int* {qualifier} box, int* {qualifier} y) {{
      int t = threadIdx.x;
      box[t] = t;
      __syncthreads();
      if (t == 0) box[63] = 100 + box[1];
      __syncthreads();
      y[t] = box[t];
      box[t] = 0;
    }}"""
    bench.link(
        bench.source("k", kernel),
        bench.contract("kernel swap(box: mut i32[64], y: write i32[64])\n  block 64\n  grid 1"),
    )
    assert bench.verdicts()["swap"]["access"] == "proved"
    assert bench.run("swap", box=np.zeros(64, np.int32)).tolist() == [*range(63), 101]


C = 'extern "C" __device__ '


@pytest.mark.parametrize(
    ("source", "form", "contract", "subject", "reason"),
    [
        (
            C + "void f(double* p) { *p *= 2; }",
            "ptx",
            "device f(p: mut f32[2] align 8)",
            "signature",
            "elements of 'p' as f64",
        ),
        (
            C + "float f(int by) { return by; }",
            "ptx",
            "device f(by: f32) -> f32",
            "signature",
            "parameter 1 as an integer",
        ),
        (
            C + "int f(int a) { return a * a; }",
            "ptx",
            "device f(a: i32) -> f32",
            "signature",
            "the result as an integer",
        ),
        (
            "struct B { float m; int q; };" + C + "float f(B b) { return b.m * b.q; }",
            "ptx",
            "struct B { q: i32, m: f32 }\ndevice f(b: B) -> f32",
            "signature",
            "'q' of parameter 1 as a float",
        ),
        (
            "__shared__ float* at;"
            + C
            + 'void pick(float** t) { at = *t; } extern "C" __global__ void f(float* y, float** t) { at = y; pick(t); *at = 1; }',
            "cu",
            "device pick(t: read ptr[1])\nkernel f(y: write f32[1], t: read ptr[1])",
            "access",
            "unknown origin",
        ),
        (
            C + 'void g(float* p) { *p += 1; } extern "C" __global__ void f(float* x) { g(x); }',
            "cu",
            'device g(p: read f32[1])\n  trust access "old"\nkernel f(x: mut f32[1])',
            "races",
            "old",
        ),
        (
            '#include <cuda_bf16.h>\nextern "C" __global__ void f(__nv_bfloat16* b) { atomicAdd(b, __float2bfloat16(1)); }',
            "cu",
            "kernel f(b: atomic bf16[2])",
            "access",
            "reads through 'b'",
        ),
    ],
)
def test_what_is_neither_proved_nor_surely_wrong_is_trusted(bench, source, form, contract, subject, reason):
    bench.link(bench.source("f", source, form), bench.contract(contract))
    verdict = bench.bodies()["f"]["verdicts"][subject]
    assert verdict["verdict"] == "trusted"
    assert reason in verdict["reason"]


def test_a_loan_that_runs_into_the_next_array_of_a_ptx_frame_is_not_proved(bench):
    caller = (
        C
        + "float last(float*);"
        + C
        + "float f(float x) { float b[8] = {x}, a[4] = {x}, c[8] = {x}; return last(b) + last(a) + last(c); }"
    )
    callee = bench.source("last", C + "float last(float* p) { return p[7]; }")
    bench.link(
        bench.source("f", caller, "ptx"),
        callee,
        bench.contract("device last(p: read f32[8]) -> f32\ndevice f(x: f32) -> f32"),
    )
    assert "into another local array" in bench.bodies()["f"]["verdicts"]["bounds"]["reason"]


def test_a_kernel_may_store_an_opaque_pointer_but_not_the_address_of_an_array(bench):
    source = 'extern "C" __global__ void k(float* base, float* x, float** table) { table[threadIdx.x] = base + 4; }'
    contract = bench.contract("kernel k(base: ptr, x: mut f32[8], table: write ptr[32])\n  block 32\n  grid 1")
    bench.link(bench.write("k.cu", source), contract, "--strict")
    assert "stores 'x' in 'table'" in bench.refuse(bench.write("k.cu", source.replace("base + 4", "x")), contract)
