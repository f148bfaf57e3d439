"""Limits on a launch: within them a kernel runs as it was written, and past them with checks."""

import re

import numpy as np
import pytest

import ferrule
from launches import fenced, launch, load, output
from workbench import DEVICE, TRITON

KERNELS = {
    "an offset that overflows": (
        "int* y, int cols",
        "y[(int)blockIdx.x * cols] = 1;",
        "y: write i32[rows, cols], cols: i32)\n  block 1\n  grid rows",
        "cols >= 1 && cols * rows <= 2147483647",
    ),
    "an empty array": (
        "int* y, int n",
        "y[n - 1] = 1;",
        "y: write i32[n], n: i32)\n  block 1\n  grid 1",
        "n >= 1",
    ),
    "a scalar": (
        "int* y, int shift",
        "y[(int)threadIdx.x + shift] = 1;",
        "y: write i32[8], shift: i32)\n  block 4\n  grid 1",
        "shift >= 0 && shift <= 4",
    ),
    "a loop's counter": (
        "int* y, int n",
        "for (int i = threadIdx.x; i < n; i += 256) y[i] = 1;",
        "y: write i32[n], n: i32)\n  block 256\n  grid 1",
        "n <= 2147483392",
    ),
    "an unsigned stride": (
        "int* y, int ld",
        "y[(size_t)blockIdx.x * (unsigned)ld + threadIdx.x] = 1;",
        "y: write i32[rows, 32] strides [ld, 1], ld: i32)\n  block 32\n  grid rows",
        "ld >= 0",
    ),
    "an extent that is not stated": (
        "int* y, int n",
        "if ((int)threadIdx.x < n) y[threadIdx.x] = 1;",
        "y: write i32[?], n: i32)\n  block 256\n  grid 1",
        "n <= extent(y, 0)",
    ),
    "alignment": (
        "int* y",
        "((int4*)y)[threadIdx.x] = {1, 1, 1, 1};",
        "y: write i32[16])\n  block 4\n  grid 1",
        "aligned(y, 16)",
    ),
}


def inputs(bench, case, clause="", form="cu"):
    parameters, body, contract, _ = KERNELS[case]
    source = bench.source("k", f'extern "C" __global__ void k({parameters}) {{ {body} }}', form)
    return source, bench.contract(f"kernel k({contract}\n{clause}")


def shown_clause(bench):
    return re.search(r"such a launch:\n(  requires .*)", bench.ferrule("inspect app.fer").stdout)[1]


@pytest.mark.parametrize("case", KERNELS)
def test_inspect_shows_limits_that_prove_the_kernel_when_pasted(bench, case):
    assert "warning" not in bench.link(*inputs(bench, case))
    within, past = bench.all_bodies("k", "sm_80")
    assert " && ".join(within["limits"]) == KERNELS[case][3] and not past["limits"]
    assert within["verdicts"]["bounds"]["verdict"] == past["verdicts"]["bounds"]["verdict"] == "guarded"
    assert bench.link(*inputs(bench, case, shown_clause(bench)), "--strict --no-guard") == ""


@pytest.mark.parametrize("case", ["an offset that overflows", "an empty array", "a scalar"])
def test_without_guards_the_warning_gives_the_clause_that_removes_it(bench, case):
    (clause,) = re.findall("requires .*", bench.link(*inputs(bench, case), "--no-guard --arch sm_80,sm_90"))
    assert bench.link(*inputs(bench, case, f"  {clause}"), "--no-guard") == ""


def test_within_its_limits_ptx_stays_as_it_came(bench):
    files = inputs(bench, "a scalar", form="ptx")
    bench.link(*files, "--no-guard")
    untouched = bench.final_ptx()
    bench.link(*files)
    assert bench.final_ptx().startswith(untouched) and ".entry k__guarded(" in bench.final_ptx()


def test_a_launch_past_the_limits_works_if_it_can_and_else_is_stopped(bench):
    source = (
        'extern "C" __global__ void k(int* y, int shift, float on) { if (on > 0) y[(int)threadIdx.x + shift] = 1; }'
    )
    contract = "kernel k(y: write i32[8], shift: i32, on: f32)\n  block 4\n  grid 1"
    app = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract))
    y = output(8, np.int32)
    for shift in (4, 100, 4):
        launch(app.k, y, shift, float(shift == 4))
    assert y.tolist() == [77] * 4 + [1] * 4
    with pytest.raises(
        ferrule.KernelFault, match=r"k\.cu:1:\d+: .*'k' faulted: index 8 is out of bounds for extent 8 of 'y'"
    ):
        launch(app.k, y, 5, 1.0)


@pytest.mark.skipif(DEVICE != "cpu", reason="the array is a sparse file")
def test_an_offset_of_32_bits_cannot_leave_a_huge_array(bench):
    source = "@triton.jit\ndef k(y, cols):\n    tl.store(y + tl.program_id(0) * cols, 1)"
    contract = "kernel k(y: write u8[rows, cols], cols: i32)\n  block 32\n  grid rows"
    app = load(bench, "sm_80", bench.write("k.py", TRITON + source), bench.contract(contract), strict=False)
    whole = np.memmap(bench.folder / "sparse", np.uint8, "w+", shape=5 << 30).view(np.ndarray)
    with pytest.raises(ferrule.KernelFault, match="index -2147483648 is out of bounds for extent 3221225472"):
        app.k(whole[2 << 30 :].reshape(3, 1 << 30))
    assert whole[0] == 0


WRAPPING_ROWS = {
    "one store": "y[row + (int)threadIdx.x] = blockIdx.x;",
    "a loop": "for (int i = threadIdx.x; i < 64; i += 32) y[row + i] = blockIdx.x;",
    "rows in a loop": "for (int i = 0; i <= blockIdx.x % 4; ++i) y[row + i * cols + (int)threadIdx.x] += blockIdx.x;",
}


@pytest.mark.skipif(DEVICE != "cpu", reason="the array is a sparse file")
@pytest.mark.parametrize("body", WRAPPING_ROWS.values(), ids=WRAPPING_ROWS)
def test_an_index_that_overflows_into_another_threads_element_is_stopped(bench, body):
    source = f'extern "C" __global__ void k(char* y, int cols) {{ int row = blockIdx.x * 4 * cols; {body} }}'
    contract = "kernel k(y: mut i8[rows, 4, cols], cols: i32)\n  block 32\n  grid rows\n  requires cols >= 64"
    app = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract))
    whole = np.memmap(bench.folder / "sparse", np.int8, "w+", shape=8 << 30).view(np.ndarray)
    with pytest.raises(ferrule.KernelFault, match=r"k\.cu:1:\d+: .* an index into 'y' has overflowed, and come round"):
        app.k(whole.reshape(2, 4, 1 << 30))
    assert not whole[:64].any()
    # This is past the limits too, but no index that is used overflows.
    y = whole[: 5 << 29].reshape(2, 4, 5 << 26)
    app.k(y)
    assert y[:, 0, :32].sum(axis=1).tolist() == [0, 32]


MEANT_WRAPS = {
    "a hash": ("atomicAdd(y + r * cols + (t + p) * 2654435761u % cols, 1);", 5, lambda t: (t + 5) * 2654435761 % 2**32 % 256),
    "an unsigned offset": ("y[r * cols + t + 8 + p] += 1;", 2**32 - 4, lambda t: t + 4),
    "a byte": ("y[r * cols + 128 + (signed char)(t + p % 256)] += 1;", 120, lambda t: (t + 248) % 256),
    "a side that is not taken": ("atomicAdd((p == 0 ? y + r * (int)p * 99 : y + (long)r * cols) + t, 1);", 2**30, lambda t: t),
    "a negative divisor": ("y[r * cols + 64 + (int)t + 31 / ((int)p | 2)] += 1;", 2**32 - 2, lambda t: t + 49),
}  # fmt: skip


@pytest.mark.parametrize(("body", "value", "column"), MEANT_WRAPS.values(), ids=MEANT_WRAPS)
def test_a_wrap_that_is_meant_works_past_the_limits(bench, body, value, column):
    source = f"""extern "C" __global__ void k(int* y, const int* x, int cols, int ld, unsigned p) {{
        int r = blockIdx.x; unsigned t = threadIdx.x; if (x[r * ld] < 0) return; {body} }}"""
    contract = (
        "kernel k(y: mut i32[rows, cols], x: read i32[rows] strides [ld], cols: i32, ld: i32, p: u32)\n"
        "  block 32\n  grid rows\n  requires cols >= 256"
    )
    app = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract), strict=False)
    y = np.zeros((4, 256), np.int32)
    app.k(y, np.arange(4, dtype=np.int32)[::-1], p=value)
    assert y.tolist() == [np.bincount([column(t) for t in range(32)], minlength=256).tolist()] * 4


def test_rows_of_a_strided_array_have_no_race_past_the_limits(bench):
    source = """
@triton.jit
def k(y, ld, cols):
    columns = tl.arange(0, 256)
    tl.store(y + (tl.program_id(0) * ld + columns), tl.program_id(0), columns < cols)
"""
    contract = "kernel k(y: write i32[rows, cols] strides [ld, 1], ld: i32, cols: i32)\n  block 128\n  grid rows"
    app = load(bench, "sm_80", bench.write("k.py", TRITON + source), bench.contract(contract))
    assert [body["verdicts"]["races"]["verdict"] for body in bench.all_bodies("k", "sm_80")] == ["proved"] * 2
    y = output((3, 5), np.int32)
    launch(app.k, y)
    assert y.tolist() == [[row] * 5 for row in range(3)]


def test_a_refusal_does_not_speak_of_limits(bench):
    app = load(bench, "sm_80", *inputs(bench, "a scalar"))
    with pytest.raises(ferrule.ContractError) as refusal:
        launch(app.k, output(9, np.int32), 100)
    assert "must have extent 8" in str(refusal.value) and "bodies" not in str(refusal.value)
    assert "when" not in app.k.__doc__


def test_each_variant_is_followed_by_its_own_guarded_body(bench):
    source = "template <int N> __global__ void k(int* y, int n) { y[n - 1] = N; }"
    contract = 'kernel k(y: write i32[n], n: i32)\n  for N in 4, 8\n  from "k<{N}>"\n  when n <= N\n  block 1\n  grid 1'
    app = load(bench, "sm_80", bench.write("k.cu", source), bench.contract(contract))
    assert [body["limits"] for body in bench.all_bodies("k")] == [["n >= 1"], []] * 2
    for size, variant in ((3, 4), (6, 8)):
        y = output(size, np.int32)
        launch(app.k, y)
        assert y[-1] == variant
    with pytest.raises(ferrule.ContractError, match="nearest of its 2 bodies"):
        launch(app.k, output(9, np.int32))


def test_both_bodies_share_a_variable(bench):
    source = """
        __device__ int count;
        extern "C" __global__ void k(int* y, int at, float on) { ++count; if (on > 0) y[at] = count; }"""
    contract = "kernel k(y: write i32[1], at: i32, on: f32)\n  block 1\n  grid 1"
    app = load(bench, "sm_80", bench.source("k", source, "ptx"), bench.contract(contract), strict=False)
    y = output(1, np.int32)
    launch(app.k, y, 9, 0.0)
    launch(app.k, y, 0, 1.0)
    assert y[0] == 2


def test_strict_refuses_a_race_past_the_limits_and_says_how_to_rule_it_out(bench):
    source = bench.write(
        "k.cu", 'extern "C" __global__ void k(int* y, int shift, int rows) { y[max((int)blockIdx.x + shift, 0)] += 1; }'
    )
    contract = "kernel k(y: mut i32[rows + 4], shift: i32, rows: i32)\n  block 1\n  grid rows\n"
    errors = bench.refuse(source, bench.contract(contract), "--strict")
    assert "trusted for races past its limits" in errors
    assert bench.link(source, bench.contract(f"{contract}  {re.search('requires .*', errors)[0]}"), "--strict") == ""


def test_an_overflow_does_not_hide_a_fault_at_small_sizes(bench):
    body = "".join(f"y[(int)blockIdx.x * cols + {column}] = 1; " for column in range(6))
    source = f'extern "C" __global__ void k(int* y, int cols) {{ if (cols > 5) {{ {body} y[(int)blockIdx.x * cols + 6] = 1; }} }}'
    contract = "kernel k(y: write i32[rows, cols], cols: i32)\n  block 1\n  grid rows"
    assert "'k' writes index" in bench.refuse(bench.write("k.cu", source), bench.contract(contract))


@pytest.mark.parametrize("strides", ["[1, rows]", "[0, 1]", "[1, 0]", "[1, 1]", "[-cols, 1]"])
def test_a_fault_at_small_sizes_is_an_error_whatever_the_strides(bench, strides):
    down, across = strides.strip("[]").split(", ")
    source = f"""extern "C" __global__ void k(const int* x, int* y, long rows, long cols) {{
        *y = x[(rows + 1) * {down} + cols * {across}]; }}"""
    contract = f"kernel k(x: read i32[rows, cols] strides {strides}, y: write i32[1], rows: i64, cols: i64)\n  block 1\n  grid 1"
    errors = bench.refuse(bench.write("k.cu", source), bench.contract(contract))
    assert errors.startswith("error: 'k' reads index") and "requires" not in errors


@pytest.mark.parametrize("strides", ["[{}, 1]", "[1, {}]"])
def test_a_stride_of_another_array_is_an_error(bench, strides):
    row, column = ("blockIdx.x", "threadIdx.x")[:: 1 if strides == "[{}, 1]" else -1]
    source = """extern "C" __global__ void k(const int* x, int* y, long from, long to) {{
        y[{row} * to + {column}] = x[{row} * {stride} + {column}]; }}"""
    contract = bench.contract(
        f"kernel k(x: read i32[rows, 4] strides {strides.format('from')}, y: write i32[rows, 4] strides "
        f"{strides.format('to')}, from: i64, to: i64)\n  block 4\n  grid rows"
    )
    errors = bench.refuse(bench.write("wrong.cu", source.format(row=row, column=column, stride="to")), contract)
    assert re.match(r"error: 'k' reads index \d+ of 'x', counted from its start", errors)
    bench.link(bench.write("right.cu", source.format(row=row, column=column, stride="from")), contract, "--strict")


def test_a_race_in_a_column_major_array_is_an_error(bench):
    source = 'extern "C" __global__ void k(int* y, long rows) { y[blockIdx.x / 2 + threadIdx.x * rows] = blockIdx.x; }'
    contract = "kernel k(y: write i32[rows, 4] strides [1, rows], rows: i64)\n  block 4\n  grid rows"
    assert "error: 'k' has a race" in bench.refuse(bench.write("k.cu", source), bench.contract(contract))


def test_a_source_is_inspected_as_it_would_be_linked(bench):
    files = " ".join(inputs(bench, "an empty array"))
    draft = bench.ferrule(f"inspect {files}").stdout
    assert "#   requires n >= 1" in draft and "trusted" in bench.ferrule(f"inspect {files} --no-guard").stdout
    bench.link("k.cu", bench.contract(draft), "--strict")
    assert [body["limits"] for body in bench.all_bodies("k", "sm_80")] == [["n >= 1"], []]


def test_a_kernel_can_be_found_by_its_entry(bench):
    source = "namespace ops { __global__ void last(int* y, int n) { y[n - 1] = 1; } }"
    contract = 'kernel k(y: write i32[n], n: i32)\n  from "ops::last"\n  block 1\n  grid 1'
    bench.link(bench.write("k.cu", source), bench.contract(contract))
    assert "index -1 is out of bounds" in bench.fault(bench.bodies()["k"]["entry"], y=fenced(np.int32([])))


def test_limits_on_an_optional_array_admit_a_launch_without_it(bench):
    source = bench.write("k.cu", 'extern "C" __global__ void k(int* y, const int* b, int at) { *y = b ? b[at] : 5; }')
    contract = "kernel k(y: write i32[1], b: read i32[m] optional, at: i32)\n  block 1\n  grid 1\n"
    bench.link(source, bench.contract(contract))
    app, y = (
        load(bench, "sm_80", source, bench.contract(contract + shown_clause(bench)), "--no-guard"),
        output(1, np.int32),
    )
    launch(app.k, y, None, 0)
    assert y[0] == 5
    with pytest.raises(ferrule.ContractError):
        launch(app.k, y, fenced(np.int32([1, 2])), 2)


def test_a_loose_bound_is_no_limit(bench):
    source = """
        extern "C" __global__ void k(int* y, const int* ids, int step) { y[(long)ids[0] * step] = 1; }"""
    contract = "kernel k(y: write i32[n], ids: read i32[1], step: i32)\n  block 1\n  grid 1"
    bench.link(bench.write("k.cu", source), bench.contract(contract), "--strict")
    assert [body["limits"] for body in bench.all_bodies("k", "sm_80")] == [[]]
