"""Calls between safe code and the other languages, and safe code as compiled units."""

import numpy as np
import pytest

from workbench import NUMBA, TRITON, apply_kernel, elementwise, random

HEADER = "#include <ferrule/simt.hpp>\n"

DOT = """
extern "C" __device__ float dot(const float* a, const float* b, int n) {
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += a[i] * b[i];
  return sum;
}"""
DOT_CONTRACT = "device dot(a: read f32[n], b: read f32[n], n: i32) -> f32"


def kernel(declarations, statements):
    return f"""{HEADER}{declarations}
FERRULE_KERNEL(block(32), grid(1)) void k(Slice<float> x, Disjoint<float> y, int n) {{
  FERRULE_REQUIRES(y.size() == 32);
  float& result = *y.mine();
  {statements}
}}"""


def link_call(bench, declaration, statements, callee, contract, form="cu", status=0):
    source = bench.write("k.simt.cpp", kernel(f'extern "C" FERRULE_DEVICE {declaration};', statements))
    return bench.link(source, bench.source("callee", callee, form), bench.contract(contract), status=status)


@pytest.mark.parametrize("form", ["cu", "ptx", "bc"])
def test_slices_stand_for_pointers_and_extents(bench, form):
    link_call(
        bench,
        "float dot(Slice<float> a, Slice<float> b)",
        "result = dot(x.subview(0, n), x.subview(2, 5));",
        DOT,
        DOT_CONTRACT,
        form,
    )
    x = random(9)
    np.testing.assert_allclose(bench.run("k", x=x, n=5), x[:5] @ x[2:7], rtol=1e-5)
    error = bench.fault("k", x=x, n=6)
    assert "k.simt.cpp:6:12: error: kernel 'k' faulted: 'dot' needs 'b' to have extent n: needed 6, given 5" in error
    assert (bench.verdicts()["dot"]["bounds"], bench.verdicts()["k"]["bounds"]) == ("proved", "guarded")


def test_an_extent_that_the_caller_gives_need_only_fit(bench):
    link_call(bench, "float dot(Slice<float> a, Slice<float> b, int n)", "result = dot(x, x, n);", DOT, DOT_CONTRACT)
    x = random(9)
    np.testing.assert_allclose(bench.run("k", x=x, n=4), x[:4] @ x[:4], rtol=1e-5)
    assert "needed 10, given 9" in bench.fault("k", x=x, n=10)
    assert "needed -1, given 9" in bench.fault("k", x=x, n=-1)


SWAP = 'extern "C" __device__ void scale(float* to, const float* from, int by) { to[0] = by * from[1]; to[1] = by * from[0]; }'
SWAP_CONTRACT = "device scale(to: write f32[2], from: read f32[2] align 8, by: i32)\n  requires by != 0"
SWAP_DECLARATION = "void scale(Span<float> to, Slice<float> from, int by)"


def test_a_call_with_constant_sizes_is_proved_under_strict(bench):
    statements = "Array<float, 2> a, b{1, float(n)}; scale(a, b, 3); result = a[0] - a[1];"
    link_call(bench, SWAP_DECLARATION, statements, SWAP, SWAP_CONTRACT)
    assert set(bench.verdicts()["k"].values()) == {"proved"}
    assert ".local" not in bench.final_ptx()
    assert bench.run("k", x=random(1), n=5).tolist() == [12] * 32


@pytest.mark.parametrize(
    ("arguments", "good", "bad", "message", "guarded"),
    [
        ("a, x.subview(n, 2), 1", 2, 1, "'scale' needs 'from' aligned to 8 bytes", "bounds"),
        ("a, x.subview(0, n), 1", 3, 1, "'scale' needs 'from' to have extent 2: needed 2, given 1", "bounds"),
        ("a, x, n", 1, 0, "'scale' requires by != 0", "bounds"),
        (
            "a.span().subview(n, 2), a.view().subview(0, 2), 1",
            2,
            1,
            "'scale' needs 'to' and 'from' not to overlap",
            "aliasing",
        ),
    ],
)
def test_what_a_callee_needs_is_tested_before_the_call(bench, arguments, good, bad, message, guarded):
    link_call(
        bench, SWAP_DECLARATION, f"Array<float, 4> a{{}}; scale({arguments}); result = a[0];", SWAP, SWAP_CONTRACT
    )
    bench.link("k.simt.cpp callee.cu app.contract --strict --no-guard")
    assert bench.verdicts()["k"][guarded] == "guarded"
    assert np.isfinite(bench.run("k", x=random(8), n=good)).all()
    assert message in bench.fault("k", x=random(8), n=bad)


@pytest.mark.parametrize(
    ("declaration", "call", "contract", "message"),
    [
        (
            "void scale(Slice<float> to, Slice<float> from, int by)",
            "scale(x, x, 1)",
            SWAP_CONTRACT,
            "but its contract has 'to: write f32[2]'",
        ),
        (
            "void scale(Slice<float> to, Slice<float> from, int by)",
            "scale(x, x, 1)",
            SWAP_CONTRACT.replace("write ", ""),
            "k.simt.cpp declares it const",
        ),
        (SWAP_DECLARATION, "scale(a, x, 1)", "", "safe code can lend memory to 'scale' only under a contract"),
        (SWAP_DECLARATION, "scale(a, x, 0)", SWAP_CONTRACT, "'scale' requires by != 0"),
        (
            SWAP_DECLARATION,
            "scale(a.span().subview(0, 1), x, 1)",
            SWAP_CONTRACT,
            "needs 'to' to have extent 2: needed 2, given 1",
        ),
        (
            "void scale(Span<float> to, Slice<float> from)",
            "scale(a, x)",
            SWAP_CONTRACT,
            "with 2 parameters, but its contract has 3",
        ),
        (
            "void scale(Span<float> to, Slice<float> from, float by)",
            "scale(a, x, 1)",
            SWAP_CONTRACT,
            "with 'by: f32', but its contract has 'by: i32'",
        ),
        (
            "void scale(Span<float> to, Slice<int> from, int by)",
            "scale(a, {}, 1)",
            SWAP_CONTRACT.replace("f32[2] align 8", "f32[by]"),
            "needs 'from' to have extent by",
        ),
        (
            "void scale(Span<int> to, Slice<float> from, int by)",
            "Array<int, 2> b; scale(b, x, 1)",
            SWAP_CONTRACT,
            "parameter 'to' of 'scale' is",
        ),
        (
            "void scale(float* to, const float* from, int by)",
            "scale(nullptr, nullptr, 1)",
            SWAP_CONTRACT,
            "a raw pointer, which has no extent",
        ),
    ],
)
def test_a_call_that_breaks_the_contract_is_refused(bench, declaration, call, contract, message):
    assert message in link_call(bench, declaration, f"Array<float, 2> a; {call};", SWAP, contract, status=1)


def test_references_matrices_and_structs_are_lent_to_numba(bench):
    udf = """
        @ferrule.contract("device trace(m: read f32[size, size] strides [ld, 1], size: i32, ld: i64, total: mut f64[1])")
        @cuda.jit(device=True)
        def trace(m, size, ld, total):
            for k in range(size):
                total[0] += m[k, k]
        """
    source = """
        extern "C" FERRULE_DEVICE void trace(View2D<float> m, double& total);
        FERRULE_KERNEL() void k(View2D<float> m, Disjoint<double> y) {
          if (auto slot = y.mine()) trace(m.subview<1>(1, m.rows()), *slot);
        }"""
    bench.link(bench.write("k.simt.cpp", source, HEADER), bench.write("udf.py", udf, NUMBA))
    m = random(3, 5)
    np.testing.assert_allclose(bench.run("k", m=m, y=np.ones(2)), 1 + np.trace(m, 1), rtol=1e-6)


FIRST = 'extern "C" __device__ float first(const float* v) { __syncthreads(); return v[0]; }'
FIRST_CONTRACT = "device first(v: read f32[1]) -> f32\n  collective block"


def test_a_collective_callee_is_skipped_by_all_threads_or_by_none(bench):
    statements = "result = first(x.subview(0, thread_index() == n ? 0 : 1));"
    link_call(bench, "float first(Slice<float> v)", statements, FIRST, FIRST_CONTRACT)
    assert bench.verdicts()["k"]["barriers"] == "proved"
    assert bench.run("k", x=np.full(1, 3, np.float32), n=-1).tolist() == [3] * 32
    assert "needed 1, given 0" in bench.fault("k", x=random(1), n=7)


def test_a_collective_callee_behind_a_doubtful_branch_is_refused(bench):
    errors = link_call(
        bench, "float first(Slice<float> v)", "if (result > 0) result = first(x);", FIRST, FIRST_CONTRACT, status=1
    )
    assert "'first' may be reached by only some threads of a block" in errors


@pytest.mark.parametrize("form", ["cu", "ptx"])
def test_shared_memory_that_is_lent_is_in_use_until_the_callee_returns(bench, form):
    statements = "Shared<float, 32> s; sync_block(); float v = first(s); BARRIER *s.mine() = v;"
    link_call(
        bench,
        "float first(Slice<float> v)",
        statements.replace("BARRIER", "sync_block();"),
        FIRST,
        FIRST_CONTRACT,
        form,
    )
    errors = link_call(
        bench, "float first(Slice<float> v)", statements.replace("BARRIER", ""), FIRST, FIRST_CONTRACT, form, 1
    )
    assert "put sync_block() between" in errors


LIBRARY = """
extern "C" FERRULE_DEVICE float lookup(Slice<float> table, int index) { return table[index]; }
extern "C" FERRULE_DEVICE float squash(float v) { return v / (1 + fabsf(v)); }
extern "C" FERRULE_DEVICE float mirror(float v) {
  const Shared<float, 128> values;
  if (auto slot = values.mine()) *slot = v;
  sync_block();
  return values[127 - thread_index()];
}
"""


@pytest.fixture(params=["simt.cpp", "bc", "ptx"])
def library(bench, request):
    bench.write("library.simt.cpp", LIBRARY, HEADER)
    if request.param != "simt.cpp":
        bench.ferrule(f"compile library.simt.cpp -o library.{request.param}")
    return f"library.{request.param}"


def test_cuda_calls_a_safe_function_and_its_fault_reaches_the_host(bench, library):
    caller = apply_kernel(
        'extern "C" __device__ float lookup(const float* table, size_t size, int index);', "lookup(x, n, int(x[i]))"
    )
    bench.link(bench.source("caller", caller), library, bench.contract(elementwise()))
    assert bench.run("apply", x=np.array([2, 0, 1], np.float32)).tolist() == [1, 2, 0]
    error = bench.fault("apply", x=np.array([2, 7, 1], np.float32))
    assert error == "library.simt.cpp:2:80: error: kernel 'apply' faulted: index 7 is out of bounds for extent 3\n"
    assert bench.bodies()["lookup"]["contract"].startswith(
        "device lookup(table: read f32[table_size], table_size: u64, index: i32)"
    )
    expected = dict.fromkeys(("signature", "access", "aliasing", "barriers", "races", "initialisation"), "proved")
    assert bench.verdicts()["lookup"] == expected | {"bounds": "guarded"}


def test_a_foreign_caller_is_held_to_a_safe_functions_contract(bench, library):
    lookup = 'extern "C" __device__ float lookup(const float* table, size_t size, int index);'
    short = lookup + 'extern "C" __global__ void k(float* y) { float t[4] = {y[1]}; y[0] = lookup(t, 5, y[2]); }'
    assert "'lookup' needs 20 bytes through 'table'" in bench.refuse(bench.source("caller", short), library)
    split = apply_kernel('extern "C" __device__ float mirror(float);', "threadIdx.x < 9 ? mirror(x[i]) : 0")
    assert "must reach 'mirror' together" in bench.refuse(
        bench.source("caller", split), library, bench.contract(elementwise())
    )


def test_a_safe_function_with_shared_memory_can_be_called_again_and_again(bench, library):
    source = kernel(
        'extern "C" FERRULE_DEVICE float mirror(float);',
        "result = thread_index(); for (int i = 0; i < n; ++i) result = mirror(result) + 1;",
    )
    bench.link(bench.write("k.simt.cpp", source.replace("32", "128")), library, "--strict --no-guard")
    assert bench.run("k", x=random(1), y=random(128), n=3).tolist() == list(range(130, 2, -1))


def test_triton_calls_a_safe_function(bench, library):
    kernels = """
        squash = ferrule.declare("device squash(v: f32) -> f32")

        @triton.jit
        def apply(x, y, n):
            i = tl.program_id(0) * 128 + tl.arange(0, 128)
            tl.store(y + i, squash(tl.load(x + i, mask=i < n)), mask=i < n)
        """
    bench.link(bench.write("kernels.py", kernels, TRITON), library, bench.contract(elementwise()))
    x = random(300)
    np.testing.assert_allclose(bench.run("apply", x=x), x / (1 + abs(x)), rtol=1e-6)
    assert set(bench.verdicts()["squash"].values()) == {"proved"}


@pytest.mark.parametrize("form", ["bc", "ptx"])
@pytest.mark.parametrize("contract", ["", "app.contract"])
def test_a_compiled_safe_kernel_links_as_its_source_does(bench, form, contract):
    statements = """Array<float, 2> a; Shared<float, 32> s; *s.mine() = x[thread_index()]; sync_block();
      while (block_sum(result += 1) < s[0]) {} scale(a, s.view().subview(2, 2), n); result += a[0];"""
    link_call(bench, SWAP_DECLARATION, statements, SWAP, SWAP_CONTRACT)
    x = np.arange(100, 132, dtype=np.float32)
    expected = bench.verdicts(), bench.run("k", x=x, n=2, y=0 * x).tolist(), bench.fault("k", x=x, n=0, y=x)
    bench.ferrule(f"compile k.simt.cpp {contract} -o k.{form}")
    bench.link(f"k.{form} callee.cu app.contract --strict --no-guard")
    assert (bench.verdicts(), bench.run("k", x=x, n=2, y=0 * x).tolist(), bench.fault("k", x=x, n=0, y=x)) == expected
    assert expected[1] == [210] * 32


def test_ptx_that_was_edited_is_no_longer_vouched_for(bench):
    bench.ferrule(f"compile {bench.write('k.simt.cpp', kernel('', 'result = x[n];'))} -o k.ptx")
    text = (bench.folder / "k.ptx").read_text()
    bench.link(bench.write("k.ptx", text.replace("\n", "\r\n").replace("\t", "  ")), "--strict --no-guard")
    for old, new in (("%tid.x", "%clock"), ("f32[32]", "f32[16]")):
        assert old in text
        assert "error: " in bench.refuse(bench.write("k.ptx", text.replace(old, new)), "--strict --no-guard")


def test_a_contract_file_cannot_change_what_safe_code_was_proved_under(bench):
    source = bench.write("k.simt.cpp", kernel("", "result = 1;"))
    draft = bench.ferrule(f"inspect {source}").stdout
    assert "'k' has two contracts that differ" in bench.refuse(
        source, bench.contract(draft.replace("block 32", "block 64"))
    )
    bench.link(source, bench.contract(draft), "--strict --no-guard")


def test_ir_as_text_cannot_call_itself_safe(bench):
    text = """
        define ptx_kernel void @k(ptr %y, i64 %n) {
          %at = getelementptr float, ptr %y, i64 %n
          store float 1.0, ptr %at, !ferrule.safe !0
          ret void
        }
        !0 = !{}
        """
    assert "trusted for bounds, races" in bench.refuse(bench.write("k.ll", text), "--strict --no-guard")
