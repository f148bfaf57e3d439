"""What is not proved is checked as the kernel runs."""

import re

import numpy as np
import pytest

import ferrule
from launches import fenced, launch, load, memory_of, output
from workbench import NUMBA, TRITON, apply_kernel, elementwise, random

GATHER = {
    "cu": 'extern "C" __global__ void k(const float* table, const int* ids, float* y, int n) {\n'
    "  int i = blockIdx.x * 128 + threadIdx.x;\n  if (i < n) y[i] = table[ids[i]];\n}",
    "triton": TRITON + "@triton.jit\ndef k(table, ids, y, n):\n    i = tl.program_id(0) * 128 + tl.arange(0, 128)\n"
    "    tl.store(y + i, tl.load(table + tl.load(ids + i, i < n), i < n), i < n)",
    "numba": NUMBA
    + "@cuda.jit\ndef k(table, ids, y):\n    i = cuda.grid(1)\n    if i < len(y):\n        y[i] = table[ids[i]]",
}
CONTRACT = (
    "kernel k(table: read f32[{}], ids: read i32[n], y: write f32[n], n: i32)\n  block 128\n  grid ceil_div(n, 128)\n"
)


@pytest.mark.parametrize(
    ("form", "extent"), [("cu", "size"), ("cu", "?"), ("ptx", "size"), ("triton", "size"), ("numba", "size")]
)
def test_an_index_from_data_is_checked(bench, form, extent):
    source = bench.write("k.py", GATHER[form]) if form in ("triton", "numba") else bench.source("k", GATHER["cu"], form)
    assert bench.link(source, bench.contract(CONTRACT.format(extent)), "--strict") == ""
    assert (bench.verdicts()["k"]["bounds"], bench.verdicts()["k"]["races"]) == ("guarded", "proved")
    table, ids = random(7), np.arange(300, dtype=np.int32) % 7
    assert (bench.run("k", table=table, ids=ids) == table[ids]).all()
    for wrong in (7, 1 << 30):
        ids[200] = wrong
        errors = bench.fault("k", table=table, ids=ids)
        assert f"index {wrong} is out of bounds for extent 7" in errors and f"{source}:" in errors


def test_a_proved_kernel_gets_no_guard(bench):
    inputs = bench.source("k", apply_kernel("", "2 * x[i]"), "ptx"), bench.contract(elementwise())
    bench.link(*inputs, "--no-guard")
    plain = (bench.folder / "app.fer").read_bytes()
    bench.link(*inputs)
    assert (bench.folder / "app.fer").read_bytes() == plain


@pytest.mark.parametrize("space", ["shared", "local"])
def test_an_access_to_the_wrong_state_space_is_stopped(bench, space):
    body = f".reg .b64 %a; ld.param.u64 %a, [y]; st.{space}.u32 [%a], 1; ret;"
    source = bench.ptx("k.ptx", f".visible .entry k(.param .u64 y) {{ {body} }}")
    bench.link(source, bench.contract("kernel k(y: mut i32[8])\n  block 1\n  grid 1"))
    assert bench.verdicts()["k"]["bounds"] == "guarded"
    assert "'k' faulted" in bench.fault("k", y=np.zeros(8, np.int32))


def test_an_address_that_may_be_in_another_state_space_is_checked(bench):
    source = """
        extern "C" __global__ void k(const int* ids, int* y) {
          __shared__ int s[4];
          unsigned at = __cvta_generic_to_shared(ids[0] ? y : s);
          asm volatile("st.shared.u32 [%0], 5;" :: "r"(at) : "memory");
          *y = s[0];
        }"""
    bench.link(
        bench.write("k.cu", source), bench.contract("kernel k(ids: read i32[1], y: mut i32[1])\n  block 1\n  grid 1")
    )
    assert bench.run("k", ids=np.int32([0]), y=np.int32([0]))[0] == 5
    assert "'k' faulted" in bench.fault("k", ids=np.int32([1]), y=np.int32([0]))


def test_a_certain_fault_is_still_refused(bench):
    assert "reads index" in bench.refuse(
        bench.write("k.cu", apply_kernel("", "x[i + 1]")), bench.contract(elementwise())
    )


@pytest.mark.parametrize("layout", ["dense", "padded", "transposed", "reversed"])
def test_only_the_elements_of_a_strided_array_are_reached(bench, layout):
    source = bench.write("k.cu", 'extern "C" __global__ void k(int* y, const long* at) { y[*at] = 5; }')
    contract = "kernel k(y: write i32[rows, columns] strides [a, b], at: read i64[1])\n  block 1\n  grid 1"
    app = load(bench, "sm_80", source, bench.contract(contract), strict=False)
    y = output((3, 2), np.int32, "padded")[::-1] if layout == "reversed" else output((3, 2), np.int32, layout)
    offsets = {(row * y.strides[0] + column * y.strides[1]) // 4: (row, column) for row, column in np.ndindex(3, 2)}
    for at in {offset + step for offset in offsets for step in (-1, 0, 1)}:
        y[...] = 0
        if at in offsets:
            launch(app.k, y, fenced([at]))
            assert y[offsets[at]] == y.sum() == 5
        else:
            with pytest.raises(ferrule.KernelFault, match="misses the elements of 'y'"):
                launch(app.k, y, fenced([at]))


@pytest.mark.parametrize(
    ("body", "good", "bad", "message"),
    [
        (
            "__shared__ int s[8]; s[at] = 3; __syncthreads(); *y = s[ids[0]];",
            7,
            8,
            "index 8 is out of bounds for extent 8",
        ),
        (
            "extern __shared__ int s[]; s[at] = 3; __syncthreads(); *y = s[ids[0]];",
            9,
            10,
            "index 10 is out of bounds for extent 10",
        ),
        ("int a[4] = {0, 1, 2, 3}; *y = a[at];", 3, -1, "index -1 is out of bounds for extent 4"),
        ("atomicAdd(y + at, 3);", 0, 8, "index 8 is out of bounds for extent 8"),
        ("*(int4*)(y + at) = {3, 3, 3, 3};", 0, 2, "not aligned to 16 bytes"),
        ("*(at % 2 ? y + at : (int*)table + at) = 0; *y = 3;", 7, 4, "out of bounds"),
        ("fill(y, at);", 8, 9, "'fill' is not given all of p"),
        ("fill(y, at);", 1, 0, "the requirement 'n > 0' is not met"),
        ("poke(y, at);", 0, 2, "index 2 is out of bounds for extent 2"),
    ],
)
def test_each_kind_of_access_and_call_is_checked(bench, body, good, bad, message):
    source = f"""
        __device__ int table[4];
        extern "C" __device__ void fill(int* p, int n) {{ for (int j = 0; j < n; ++j) p[j] = 3; }}
        extern "C" __device__ void poke(int* p, int at) {{ p[at] = 3; }}
        extern "C" __global__ void k(const int* ids, int* y) {{ int at = ids[0]; {body} }}"""
    contract = "kernel k(ids: read i32[1], y: mut i32[8] align 16)\n  block 1\n  grid 1\n  shared 40\n"
    contract += "device fill(p: write i32[n], n: i32)\n  requires n > 0\n" * ("fill" in body)
    contract += "device poke(p: write i32[2], at: i32)\n" * ("poke" in body)
    bench.link(bench.write("k.cu", source), bench.contract(contract), "--strict")
    assert bench.verdicts()["k"]["bounds"] == "guarded"
    assert bench.run("k", ids=np.int32([good]), y=np.zeros(8, np.int32))[0] == 3
    assert message in bench.fault("k", ids=np.int32([bad]), y=np.zeros(8, np.int32))


@pytest.mark.parametrize("extents", [(-1, 4), (-2, -2), (1 << 40, 1 << 40)])
def test_a_loan_of_no_valid_size_admits_no_access(bench, extents):
    source = """
        extern "C" __device__ void poke(int* p, long a, long b, long at) { p[at] = 3; }
        extern "C" __global__ void k(const long* ids, int* y) { poke(y, ids[0], ids[1], ids[2]); }"""
    contract = "kernel k(ids: read i64[3], y: mut i32[8])\n  block 1\n  grid 1\n"
    contract += "device poke(p: write i32[a, b], a: i64, b: i64, at: i64)"
    app = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract))
    y = output(8, np.int32)
    with pytest.raises(ferrule.KernelFault, match="'poke' is not given all of p"):
        launch(app.k, fenced([*extents, 2]), y)
    assert (y == 77).all()
    launch(app.k, fenced([2, 2, 2]), y)
    assert y[2] == 3


def test_a_guard_does_not_keep_threads_to_their_own_rows(bench):
    source = bench.write(
        "k.cu", 'extern "C" __global__ void k(int* y, const int* ids, long ld) { y[blockIdx.x * ld + ids[0]] += 1; }'
    )
    contract = (
        "kernel k(y: mut i32[rows, columns] strides [ld, 1], ids: read i32[1], ld: i64)\n  block 1\n  grid rows\n"
    )
    bench.link(source, bench.contract(contract + "  assume all(id in ids: 0 <= id && id < columns)"))
    assert (bench.verdicts()["k"]["bounds"], bench.verdicts()["k"]["races"]) == ("guarded", "trusted")


def test_a_pointer_from_data_stays_trusted(bench):
    source = bench.write("k.cu", 'extern "C" __global__ void k(int** rows, const int* ids) { rows[ids[0]][0] = 1; }')
    bench.link(source, bench.contract("kernel k(rows: read ptr[n], ids: read i32[1])\n  block 1\n  grid 1"))
    assert "whose array is not known" in bench.bodies()["k"]["verdicts"]["bounds"]["reason"]
    assert "__ferrule_fault_record" in bench.final_ptx()


def test_hundreds_of_guards_still_name_the_first_access_that_fails(bench):
    stores = "".join(f"y[at[{j}]] = {j};\n" for j in range(300))
    source = bench.write("many.cu", f'extern "C" __global__ void many(const int* at, int* y) {{\n{stores}}}')
    bench.link(source, bench.contract("kernel many(at: read i32[300], y: mut i32[n])\n  block 1\n  grid 1"))
    assert bench.final_ptx().count("call.uni") < 50
    at = np.arange(300, dtype=np.int32)
    assert bench.run("many", at=at, y=np.zeros_like(at)).tolist() == at.tolist()
    at[[200, 203]] = 300
    assert "many.cu:202:" in bench.fault("many", at=at, y=np.zeros_like(at))


ONE_THREAD = "kernel k(ids: read i32[1], y: mut i32[8])\n  block 1\n  grid 1\n"


@pytest.mark.parametrize(("flag", "clause"), [("--no-guard", ""), ("", '  trust bounds "checked by hand"')])
def test_foreign_code_can_opt_out(bench, flag, clause):
    source = bench.write("k.cu", 'extern "C" __global__ void k(const int* ids, int* y) { y[*ids] = 1; }')
    bench.link(source, bench.contract(ONE_THREAD + clause), flag)
    assert bench.verdicts()["k"]["bounds"] == "trusted" and "__ferrule_fault_record" not in bench.final_ptx()
    assert "bounds" in bench.refuse(source, "app.contract", flag, "--strict")


def test_safe_code_cannot_opt_out(bench):
    source = "#include <ferrule/simt.hpp>\nFERRULE_KERNEL() void k(Slice<int> x, Disjoint<int> y) { if (auto s = y.mine()) *s = x[7]; }"
    bench.link(bench.write("k.simt.cpp", source), "--no-guard")
    assert "index 7 is out of bounds" in bench.fault("k", x=np.int32([1]), y=np.int32([0]))


@pytest.mark.parametrize(
    "clause", ['device mark(p: write i32[1])\n  trust bounds "it may go past p"', '  trust access "no matter"']
)
def test_other_trust_leaves_a_kernel_guarded(bench, clause):
    source = """
        extern "C" __device__ void mark(int* p) { p[1] = 2; }
        extern "C" __global__ void k(const int* ids, int* y) { mark(y); y[*ids] = 1; }"""
    bench.link(bench.write("k.cu", source), bench.contract(ONE_THREAD + clause))
    assert bench.run("k", ids=np.int32([0]), y=np.zeros(8, np.int32))[:2].tolist() == [1, 2]
    assert "index 8 is out of bounds" in bench.fault("k", ids=np.int32([8]), y=np.zeros(8, np.int32))


def test_a_kernel_without_a_contract_is_guarded(bench):
    bench.link(bench.write("k.cu", apply_kernel("", "x[i + 1]")))
    app = ferrule.load(bench.folder / "app.fer")
    with pytest.raises(ferrule.KernelFault, match="index 3 is out of bounds for extent 3 of 'x'"):
        launch(app.apply.on(grid=1, block=32), fenced(random(3)), output(3), 3)


@pytest.mark.parametrize(
    ("layout", "at", "message"),
    [
        ("padded", 3, "index 3 .* extent 2"),
        ("padded", 3 * 32, "index 3 .* extent 3"),
        ("padded", -32, "index -1 .* extent 3"),
        ("transposed", 4, "index 4 .* extent 3"),
    ],
)
def test_a_fault_in_a_strided_array_names_the_index_on_its_axis(bench, layout, at, message):
    source = bench.write("k.cu", 'extern "C" __global__ void k(int* y, const long* at) { y[*at] = 5; }')
    contract = "kernel k(y: write i32[rows, columns] strides [a, b], at: read i64[1])\n  block 1\n  grid 1"
    app = load(bench, "sm_80", source, bench.contract(contract), strict=False)
    with pytest.raises(ferrule.KernelFault, match=message):
        launch(app.k, output((3, 2), np.int32, layout), fenced([at]))


def test_an_array_whose_elements_overlap_gives_no_false_fault(bench):
    source = bench.write("k.cu", 'extern "C" __global__ void k(const int* x, const int* at, int* y) { *y = x[*at]; }')
    contract = "kernel k(x: read i32[2, 3] strides [a, b], at: read i32[1], y: write i32[1])\n  block 1\n  grid 1"
    app, y = load(bench, "sm_80", source, bench.contract(contract)), output(1, np.int32)
    x = np.lib.stride_tricks.as_strided(fenced(np.arange(8, dtype=np.int32)), (2, 3), (12, 8), writeable=False)
    for at in x.flat:
        app.k(x, np.int32([at]), y)
        assert y[0] == at
    with pytest.raises(ferrule.KernelFault):
        app.k(x, np.int32([8]), y)


@pytest.mark.parametrize(
    ("first", "row", "message"),
    [
        (0, 1, None),
        (2, 2, None),
        (3, 0, "'mark' is not given all of p"),
        (0, 3, "misses the elements of 'p' in 'mark'"),
    ],
)
def test_a_strided_array_can_be_lent_to_a_callee(bench, first, row, message):
    source = """
        extern "C" __device__ void mark(int* p, long ld, int row) { p[row * ld + 1] = 1; }
        extern "C" __global__ void k(const int* ids, int* y, long ld) { mark(y + ids[0] * ld, ld, ids[1]); }"""
    contract = """
        kernel k(ids: read i32[2], y: write i32[5, 2] strides [ld, 1], ld: i64)
          block 1
          grid 1
        device mark(p: write i32[3, 2] strides [ld, 1], ld: i64, row: i32)"""
    app = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract), strict=False)
    assert bench.verdicts()["k"]["bounds"] == "guarded"
    y = output((5, 2), np.int32, "padded")
    if message:
        with pytest.raises(ferrule.KernelFault, match=message):
            launch(app.k, fenced(np.int32([first, row])), y)
    else:
        launch(app.k, fenced(np.int32([first, row])), y)
        assert y[first + row, 1] == 1


def test_a_warp_skips_a_matrix_load_together(bench):
    source = """
        extern "C" __global__ void k(const int* ids, unsigned* y) {
          __shared__ __align__(16) unsigned s[32];
          s[threadIdx.x] = threadIdx.x;
          __syncwarp();
          unsigned at = __cvta_generic_to_shared(s + 4 * ids[threadIdx.x]), pair;
          asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(pair) : "r"(at));
          y[threadIdx.x] = pair;
        }"""
    bench.link(
        bench.write("k.cu", source),
        bench.contract("kernel k(ids: read i32[32], y: write u32[32])\n  block 32\n  grid 1"),
    )
    assert bench.verdicts()["k"]["bounds"] == "guarded"
    ids = np.arange(32, dtype=np.int32)
    assert bench.run("k", ids=ids).tolist() == ids.tolist()
    ids[3] = 9
    assert "index 36 is out of bounds for extent 32" in bench.fault("k", ids=ids)


def test_a_search_that_leaves_its_array_ends(bench):
    source = 'extern "C" __global__ void k(const int* ids, int* y) { long i = 0; while (y[i] != *ids) ++i; *y = i; }'
    bench.link(bench.write("k.cu", source), bench.contract(ONE_THREAD))
    assert bench.run("k", ids=np.int32([6]), y=np.arange(8, dtype=np.int32))[0] == 6
    assert "index 8 is out of bounds" in bench.fault("k", ids=np.int32([9]), y=np.arange(8, dtype=np.int32))


def test_a_test_of_a_skipped_load_does_not_cover_another_load_of_it(bench):
    source = """
        extern "C" __global__ void k(const unsigned* ids, int* y, const int* at) {
          uint4 four = ((const uint4*)ids)[*at];
          if (four.x < 8) y[ids[4l * *at]] = four.y + four.z + four.w;
        }"""
    contract = "kernel k(ids: read u32[n] align 16, y: write i32[8], at: read i32[1])\n  block 1\n  grid 1"
    app = load(bench, "sm_80", bench.source("k", source, "ptx"), bench.contract(contract), strict=False)
    y = output(8, np.int32)
    with pytest.raises(ferrule.KernelFault):
        launch(app.k, fenced(np.uint32([20])), y, fenced(np.int32([0])))
    assert np.count_nonzero(memory_of(y) != 0x7B) == y.nbytes


def test_python_says_once_that_a_module_is_trusted(bench, recwarn):
    source = bench.folder / bench.write("k.cu", 'extern "C" __global__ void k(const int* ids, int* y) { y[*ids] = 1; }')
    files = [source, bench.folder / bench.contract(ONE_THREAD)]
    ferrule.link(files).save(bench.folder / "app.fer")
    ferrule.load(bench.folder / "app.fer")
    assert not recwarn
    with pytest.warns(UserWarning) as said:
        app = ferrule.link(files, guard=False)
        for _ in range(2):
            launch(app.k, fenced(np.int32([0])), output(8, np.int32))
    (notice,) = (warning for warning in said if warning.category is ferrule.TrustWarning)
    assert "'k' is trusted, not proved, for bounds" in str(notice.message) and notice.filename == __file__
    app.save(bench.folder / "app.fer")
    with pytest.warns(ferrule.TrustWarning, match="app.fer"):
        ferrule.load(bench.folder / "app.fer")


def test_the_type_that_is_inferred_for_an_array_gives_its_size(bench):
    source = 'extern "C" __global__ void k(void* p) { ((float*)p)[threadIdx.x] = threadIdx.x * 0.5F; }'
    for form in ("cu", "ptx"):
        app, y = load(bench, "sm_80", bench.source("k", source, form), strict=False), output(8)
        launch(app.k.on(grid=1, block=8), y)
        assert y.tolist() == [i / 2 for i in range(8)]
        with pytest.raises(ferrule.KernelFault, match="index 8 is out of bounds for extent 8"):
            launch(app.k.on(grid=1, block=9), y)


@pytest.mark.parametrize(
    "body",
    [
        "int a = x[*ids]; int4 v = *(const int4*)(x + *ids); *(int4*)out = v; y[a - v.x] = 7;",
        """int2 a, b;
           asm("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(a.x), "=r"(a.y) : "l"(x + *ids - 1));
           asm("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(b.x), "=r"(b.y) : "l"(x + *ids));
           *(int4*)out = {a.x, a.y, b.x, b.y};
           if ((unsigned)b.x < 4) y[a.y] = 7;""",
    ],
    ids=["they cancel", "they overlap"],
)
def test_a_skipped_load_may_differ_from_another_of_the_same_element(bench, body):
    source = f'extern "C" __global__ void k(const int* x, const long* ids, int* y, int* out) {{ {body} }}'
    contract = """kernel k(x: read i32[n] align 16, ids: read i64[1], y: write i32[4], out: write i32[4] align 16)
          block 1
          grid 1"""
    app, y = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract)), output(4, np.int32)
    with pytest.raises(ferrule.KernelFault, match="not aligned"):
        launch(app.k, fenced(np.full(8, 10, np.int32)), fenced([1]), y, output(4, np.int32))
    assert np.count_nonzero(memory_of(y) != 0x7B) == y.nbytes


EITHER = "kernel k(a: write i32[4], b: write i32[4], ids: read i32[2])\n  block 2\n  grid 1"


@pytest.mark.parametrize("form", ["cu", "ptx"])
def test_an_index_cannot_run_from_the_array_that_was_chosen_into_the_other(bench, form):
    source = (
        'extern "C" __global__ void k(int* a, int* b, const int* ids) { int t = threadIdx.x; (t ? a : b)[ids[t]] = t; }'
    )
    app = load(bench, "sm_80", bench.source("k", source, form), bench.contract(EITHER), strict=False)
    assert bench.verdicts()["k"]["races"] == "proved"
    both = output(8, np.int32)
    app.k(both[:4], both[4:], fenced(np.int32([1, 3])))
    assert both[3:6].tolist() == [1, 77, 0]
    with pytest.raises(ferrule.KernelFault, match="index 4 is out of bounds for extent 4"):
        app.k(both[:4], both[4:], fenced(np.int32([0, 4])))


def test_buffers_that_swap_in_a_loop_keep_their_own_extents(bench):
    source = """
        extern "C" __global__ void k(int* a, int* b, const int* ids, int n) {
          for (int i = 0; i < n; ++i) { a[ids[i]] = i; int* t = a; a = b; b = t; }
        }"""
    contract = "kernel k(a: write i32[2], b: write i32[6], ids: read i32[n], n: i32)\n  block 1\n  grid 1"
    app, both = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract)), output(8, np.int32)
    app.k(both[:2], both[2:], fenced(np.int32([1, 5, 0])))
    assert both[[1, 7, 0]].tolist() == [0, 1, 2]
    with pytest.raises(ferrule.KernelFault, match="index 5 is out of bounds for extent 2"):
        app.k(both[:2], both[2:], fenced(np.int32([1, 5, 5])))


def test_a_vector_may_cross_the_axes_of_a_slice_that_are_adjacent(bench):
    source = 'extern "C" __global__ void k(const int* x, const int* at, int4* y) { *y = *(const int4*)(x + *at); }'
    contract = """kernel k(x: read i32[n, c, h, w] strides [ld, h * w, w, 1] align 16, at: read i32[1], y: write i32[4] align 16)
          block 1
          grid 1"""
    app, y = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract)), output(4, np.int32)
    x = fenced(np.arange(2 * 8 * 9, dtype=np.int32).reshape(2, 8, 3, 3))[:, :4]
    for at in (8, 32, 104):
        launch(app.k, x, fenced(np.int32([at])), y)
        assert y.tolist() == list(range(at, at + 4))
    with pytest.raises(ferrule.KernelFault):
        launch(app.k, x, fenced(np.int32([36])), y)


@pytest.mark.parametrize("loop", ["int i = 0; i < 8; i += first", "int i = first; i < 8; i *= 2"])
def test_a_skipped_load_before_a_loop_does_not_make_it_endless(bench, loop):
    source = f'extern "C" __global__ void k(const int* ids, int* y) {{ int first = y[*ids]; for ({loop}) y[i] += 1; }}'
    bench.link(bench.write("k.cu", source), bench.contract(ONE_THREAD))
    assert bench.run("k", ids=np.int32([0]), y=np.full(8, 2, np.int32))[2:6].tolist() == [3, 2, 3, 2]
    assert "index 9 is out of bounds" in bench.fault("k", ids=np.int32([9]), y=np.ones(8, np.int32))


def test_hidden_parameters_fit_after_four_kilobytes_of_others(bench):
    source = """
        struct Table { int v[1020]; };
        extern "C" __global__ void k(const __grid_constant__ Table table, const int* ids, int* y) { y[*ids] = table.v[3]; }"""
    bench.link(bench.source("k", source, "ptx"))
    assert bench.verdicts()["k"]["bounds"] == "guarded"


@pytest.mark.parametrize("form", ["cu", "ptx"])
def test_in_a_run_of_accesses_only_those_that_fail_are_skipped(bench, form):
    source = """
        extern "C" __global__ void k(const int* ids, int* y) {
          int* p = y + *ids;
          p[0] = 1;
          p[1] = 2;
          p[2] = 3;
          p[3] = 4;
        }"""
    app, y = (
        load(bench, "sm_80", bench.source("k", source, form), bench.contract(ONE_THREAD), strict=False),
        output(8, np.int32),
    )
    launch(app.k, fenced(np.int32([0])), y)
    with pytest.raises(
        ferrule.KernelFault, match="index 8 is out of bounds for extent 8" if form == "ptx" else r"k\.cu:5:.*index 8 "
    ):
        app.k(np.int32([6]), y)
    assert y.tolist() == [1, 2, 3, 4, 77, 77, 1, 2] and np.count_nonzero(memory_of(y) != 0x7B) == y.nbytes


def test_a_guarded_kernel_keeps_its_vectors_and_its_restrict(bench):
    source = """extern "C" __global__ void k(const double2* __restrict__ x, double2* __restrict__ y, int** rows) {
          y[threadIdx.x] = x[threadIdx.x];
          **rows = 1;
        }"""
    bench.link(bench.write("k.cu", source))
    assert re.search(r"ld\.global\.nc\.(v4\.b32|v2\.b64)", bench.final_ptx())


def test_a_shared_array_can_be_cast_to_vectors(bench):
    source = """extern "C" __global__ void k(float4* y) {
          __shared__ float s[128];
          for (int j = 0; j < 4; ++j) s[4 * threadIdx.x + j] = j;
          __syncthreads();
          y[threadIdx.x] = ((float4*)s)[31 - threadIdx.x];
        }"""
    contract = bench.contract("kernel k(y: write f32[32, 4] align 16)\n  block 32\n  grid 1")
    bench.link(bench.write("k.cu", source), contract, "--strict --no-guard")
    assert bench.run("k").tolist() == [[0, 1, 2, 3]] * 32


@pytest.mark.parametrize("copy", ["Row r; memcpy(&r, x, 32);", "Row r = *(const Row*)x;"])
def test_an_index_into_a_local_copy_is_held_to_that_copy(bench, copy):
    source = f"""struct Row {{ int v[8]; }};
        extern "C" __global__ void k(const int* x, const int* ids, int* y) {{ {copy} *y = r.v[*ids]; }}"""
    contract = "kernel k(x: read i32[16] align 16, ids: read i32[1], y: write i32[1])\n  block 1\n  grid 1"
    bench.link(bench.write("k.cu", source), bench.contract(contract))
    x = np.arange(16, dtype=np.int32) + 10
    assert bench.run("k", x=x, ids=np.int32([2]))[0] == 12
    assert "out of bounds" in bench.fault("k", x=x, ids=np.int32([8]))


def test_a_copy_is_made_or_skipped_as_a_whole(bench):
    source = """struct Triple { int x, y, z; };
        extern "C" __global__ void k(const int* ids, int* y) { ((Triple*)y)[*ids] = *(Triple*)y; }"""
    app, y = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(ONE_THREAD)), np.arange(8, dtype=np.int32)
    app.k(np.int32([1]), y)
    with pytest.raises(ferrule.KernelFault, match="index 8 is out of bounds for extent 8"):
        app.k(np.int32([2]), y)
    assert y.tolist() == [0, 1, 2, 0, 1, 2, 6, 7]


def test_a_skipped_length_does_not_make_an_unsigned_loop_endless(bench):
    source = """extern "C" __global__ void k(const int* ids, int* y) {
          unsigned last = y[*ids] - 1, hash = 1;
          for (unsigned i = 0; i <= last; ++i) hash = hash * 31 + i;
          *y = hash;
        }"""
    bench.link(bench.write("k.cu", source), bench.contract(ONE_THREAD))
    assert bench.run("k", ids=np.int32([1]), y=np.full(8, 2, np.int32))[0] == 31 * 31 + 1
    assert "index 8 is out of bounds" in bench.fault("k", ids=np.int32([8]), y=np.ones(8, np.int32))
