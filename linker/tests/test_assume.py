"""What `assume` can say of real index arrays, and the advice that leads to it."""

import re

import numpy as np
import pytest

ASSUMED = "it holds if the 'assume' clauses do, which no launch checks"

SCATTER = """
    extern "C" __global__ void k(const int* ids, int* y, int n) {
      int i = blockIdx.x * 64 + threadIdx.x;
      if (i < n && ids[i] >= 0) y[ids[i]] = i;
    }"""
SCATTER_CONTRACT = "kernel k(ids: read i32[n], y: write i32[rows], n: i32)\n  block 64\n  grid ceil_div(n, 64)\n"

SEGMENTS = """
    extern "C" __global__ void k(const int* offsets, int* y) {{
      int start = offsets[blockIdx.x], end = offsets[blockIdx.x + 1];
      {}
    }}"""
SEGMENTS_CONTRACT = "kernel k(offsets: read i32[rows], y: mut i32[n])\n  block 1\n  grid rows - 1\n"
IN_RANGE = "  assume all(o in offsets: 0 <= o && o <= n)\n"


def reasons(bench, source, contract, flags="--no-guard"):
    assert "warning" not in bench.link(bench.write("k.cu", source), bench.contract(contract), flags)
    return {subject: found["reason"] for subject, found in bench.bodies()["k"]["verdicts"].items()}


def refusal(bench, **arguments):
    return bench.ferrule(f"{bench.command('k', arguments, 'cpu')} --checked", status=1).stderr


def test_padding_can_be_exempt_from_distinct(bench):
    found = reasons(bench, SCATTER, SCATTER_CONTRACT + "  assume distinct(id in ids: id >= 0)", flags="")
    assert found["races"] == ASSUMED and bench.verdicts()["k"]["bounds"] == "guarded"
    y = np.zeros(3, np.int32)
    assert bench.run("k", flags="--checked", ids=np.int32([-1, 2, -1, 0]), y=y).tolist() == [3, 0, 1]
    assert "'ids' is distinct where id >= 0, but ids[1] is 2 and ids[2] is 2" in refusal(
        bench, ids=np.int32([-1, 2, 2]), y=y
    )


def test_what_is_exempt_may_race(bench):
    contract = SCATTER_CONTRACT + "  assume distinct(id in ids: id > 0)"
    assert "has a race on 'y'" in bench.link(bench.write("k.cu", SCATTER), bench.contract(contract))


@pytest.mark.parametrize("loop", ["j = start; j < end; ++j) y[j]", "j = 0; j < end - start; ++j) y[start + j]"])
def test_two_offsets_bound_a_loop(bench, loop):
    contract = f"{SEGMENTS_CONTRACT}{IN_RANGE}  assume ascending(offsets)"
    found = reasons(bench, SEGMENTS.format(f"for (int {loop} += 1;"), contract)
    assert found["bounds"] == found["races"] == ASSUMED


def test_a_clause_can_bound_the_distance_of_neighbours(bench):
    source = SEGMENTS.format(
        "__shared__ int s[16]; for (int j = start; j < end; ++j) s[j - start] = y[j]; if (start < end) y[start] = s[0] + 1;"
    )
    contract = f"{SEGMENTS_CONTRACT}{IN_RANGE}  assume all(a, b in offsets: a <= b && b - a <= "
    assert reasons(bench, source, contract + "16)")["bounds"] == ASSUMED
    assert "b - a <= 16 of any two neighbours, but offsets[1] is 2 and offsets[2] is 19" in refusal(
        bench, offsets=np.int32([0, 2, 19]), y=np.zeros(19, np.int32)
    )
    bench.link("k.cu", bench.contract(contract + "17)"), "--no-guard")
    assert bench.bodies()["k"]["verdicts"]["bounds"]["reason"] != ASSUMED


@pytest.mark.parametrize(
    ("source", "contract"),
    [
        (SCATTER, SCATTER_CONTRACT),
        (SEGMENTS.format("for (int j = start; j < end; ++j) y[j] += 1;"), SEGMENTS_CONTRACT),
        (
            'extern "C" __global__ void k(const long* ids, int* y) { y[(int)ids[blockIdx.x]] = blockIdx.x; }',
            "kernel k(ids: read i64[n], y: write i32[rows])\n  block 1\n  grid n\n  requires rows < 1000\n",
        ),
        (
            """extern "C" __global__ void k(const int* ids, int* y, int w) {
              for (int c = threadIdx.x; c < w; c += 32) y[ids[blockIdx.x] * w + c] = blockIdx.x;
            }""",
            "kernel k(ids: read i32[n], y: write i32[rows, w], w: i32)\n  block 32\n  grid n\n"
            "  requires rows < 1000 && w < 1000\n",
        ),
    ],
    ids=["scatter", "segments", "narrowed", "rows"],
)
@pytest.mark.parametrize("flags", ["", "--no-guard"])
def test_following_the_advice_removes_the_warnings(bench, source, contract, flags):
    said = bench.link(bench.write("k.cu", source), bench.contract(contract), flags)
    advice = re.findall("assume .*", said)
    assert advice and len(advice) == len(set(advice))
    clauses = dict.fromkeys(clause for line in advice for clause in line.split(", and: "))
    reasons(bench, source, contract + "".join(f"  {clause}\n" for clause in clauses), flags)


def test_the_variants_of_a_kernel_share_one_warning(bench):
    source = SCATTER.replace('extern "C"', "template <int N>").replace("= i;", "= i + N;")
    contract = SCATTER_CONTRACT + '  for N in 1, 2, 3\n  from "k<{N}>"\n  when n % 3 == N - 1'
    assert bench.link(bench.write("k.cu", source), bench.contract(contract), "--arch sm_80,sm_90").count("warning") == 1


@pytest.mark.parametrize(
    ("clause", "message"),
    [("all(a, a in ids: a > 0)", "'a' is already defined"), ("distinct(a, b in ids: a > b)", "expected")],
)
def test_a_clause_with_wrong_names_is_refused(bench, clause, message):
    assert message in bench.refuse(bench.write("k.cu", SCATTER), bench.contract(f"{SCATTER_CONTRACT}  assume {clause}"))
