"""`--guard`: what is not proved is checked as the kernel runs."""

import numpy as np
import pytest

import ferrule
from launches import fenced, launch, load, output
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
    assert bench.link(source, bench.contract(CONTRACT.format(extent)), "--guard --strict") == ""
    assert (bench.verdicts()["k"]["bounds"], bench.verdicts()["k"]["races"]) == ("guarded", "proved")
    table, ids = random(7), np.arange(300, dtype=np.int32) % 7
    assert (bench.run("k", table=table, ids=ids) == table[ids]).all()
    for wrong in (7, 1 << 30):
        ids[200] = wrong
        errors = bench.fault("k", table=table, ids=ids)
        assert f"index {wrong} is out of bounds for extent 7" in errors and f"{source}:" in errors


def test_a_proved_kernel_gets_no_guard(bench):
    inputs = bench.source("k", apply_kernel("", "2 * x[i]"), "ptx"), bench.contract(elementwise())
    bench.link(*inputs)
    plain = (bench.folder / "app.fer").read_bytes()
    bench.link(*inputs, "--guard")
    assert (bench.folder / "app.fer").read_bytes() == plain


@pytest.mark.parametrize(("space", "verdict"), [("shared", "trusted"), ("local", "trusted"), ("global", "proved")])
def test_a_guard_does_not_cover_the_wrong_state_space(bench, space, verdict):
    body = f".reg .b64 %a; ld.param.u64 %a, [y]; st.{space}.u32 [%a], 1; ret;"
    source = bench.ptx("k.ptx", f".visible .entry k(.param .u64 y) {{ {body} }}")
    bench.link(source, bench.contract("kernel k(y: mut i32[8])\n  block 1\n  grid 1"), "--guard")
    assert bench.verdicts()["k"]["bounds"] == verdict


def test_a_certain_fault_is_still_refused(bench):
    assert "reads index" in bench.refuse(
        bench.write("k.cu", apply_kernel("", "x[i + 1]")), bench.contract(elementwise()), "--guard"
    )


@pytest.mark.parametrize("layout", ["dense", "padded", "transposed", "reversed"])
def test_only_the_elements_of_a_strided_array_are_reached(bench, layout):
    source = bench.write("k.cu", 'extern "C" __global__ void k(int* y, const long* at) { y[*at] = 5; }')
    contract = "kernel k(y: write i32[rows, columns] strides [a, b], at: read i64[1])\n  block 1\n  grid 1"
    app = load(bench, "sm_80", source, bench.contract(contract), "--guard", strict=False)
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
    bench.link(bench.write("k.cu", source), bench.contract(contract), "--guard --strict")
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
    app = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract), "--guard")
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
    bench.link(source, bench.contract(contract + "  assume all(id in ids: 0 <= id && id < columns)"), "--guard")
    assert (bench.verdicts()["k"]["bounds"], bench.verdicts()["k"]["races"]) == ("guarded", "trusted")


def test_a_pointer_from_data_stays_trusted(bench):
    source = bench.write("k.cu", 'extern "C" __global__ void k(int** rows, const int* ids) { rows[ids[0]][0] = 1; }')
    bench.link(source, bench.contract("kernel k(rows: read ptr[n], ids: read i32[1])\n  block 1\n  grid 1"), "--guard")
    assert "whose array is not known" in bench.bodies()["k"]["verdicts"]["bounds"]["reason"]
    assert "__ferrule_fault_record" in bench.final_ptx()


def test_hundreds_of_guards_still_name_the_first_access_that_fails(bench):
    stores = "".join(f"y[at[{j}]] = {j};\n" for j in range(300))
    source = bench.write("many.cu", f'extern "C" __global__ void many(const int* at, int* y) {{\n{stores}}}')
    bench.link(source, bench.contract("kernel many(at: read i32[300], y: mut i32[n])\n  block 1\n  grid 1"), "--guard")
    assert bench.final_ptx().count("call.uni") < 50
    at = np.arange(300, dtype=np.int32)
    assert bench.run("many", at=at, y=np.zeros_like(at)).tolist() == at.tolist()
    at[[200, 203]] = 300
    assert "many.cu:202:" in bench.fault("many", at=at, y=np.zeros_like(at))
