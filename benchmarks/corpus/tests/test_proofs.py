"""The logic of ./dev corpus proofs. Nothing here downloads a package."""

from typing import Any

import pytest

from corpus import selection
from corpus.cuda_packages import kernels_defined_in
from corpus.link_triton import TRUST
from corpus.proofs import sample, summary
from corpus.proofs.measurement import PROOF_TIME, Measurement, without_trust
from corpus.proofs.validation import validate
from corpus.recording.contracts import Array, Scalar, write_contract
from corpus.triton_packages import functions_with_dot

CONTRACT = """\
# Launched by scale.
kernel scale(x: read f32[rows, n] strides [step, 1] align 16, y: write f32[rows, ceil_div(n, 2)] align 16,
    step: i32, n: i32)
  const BLOCK = 64
  option num_warps = 4
  grid rows, ceil_div(n, BLOCK)
  requires step >= n && n % 2 == 0
"""


def launch(
    rows: int = 3, step: int = 128, grid: tuple[int, int] = (3, 2), block: int = 64, y: Array | None = None
) -> str:
    arguments = {
        "x": Array("f32", (rows, 100), (step, 1), 0),
        "y": y or Array("f32", (rows, 50), (50, 1), 4096),
        "step": Scalar("i32", step),
        "n": Scalar("i32", 100),
        "BLOCK": block,
    }
    return write_contract("scale", arguments, {"num_warps": 4}, grid)


def test_a_contract_admits_the_launches_that_it_describes() -> None:
    assert validate(CONTRACT, [launch(), launch(rows=7, step=100, grid=(7, 2))]) == []


@pytest.mark.parametrize(
    ("recorded", "problem"),
    [
        (launch(grid=(3, 1)), "the grid: [3, 2], but the launch has [3, 1]"),
        (launch(step=50), "'step >= n && n % 2 == 0' is false"),
        (launch(y=Array("f32", (3, 51), (51, 1), 4096)), "the shape of 'y': [3, 50], but the launch has [3, 51]"),
        (launch(y=Array("f32", (3, 50), (64, 1), 4096)), "the strides of 'y': [50, 1], but the launch has [64, 1]"),
        (launch(y=Array("f32", (3, 50), (50, 1), 4100)), "'y' is not as in the first launch"),
        (launch(block=32), "'BLOCK' is not as in the first launch"),
    ],
)
def test_a_contract_that_differs_from_a_launch_is_refused(recorded: str, problem: str) -> None:
    assert validate(CONTRACT, [recorded]) == [problem]


def test_later_launches_count_only_if_they_are_of_the_same_variant() -> None:
    assert validate(CONTRACT, [launch(), launch(block=32, grid=(3, 4))]) == []
    assert validate(CONTRACT, [launch(), launch(grid=(3, 4))]) != []


def test_a_skipped_kernel_gives_its_place_to_the_next() -> None:
    names = selection.in_hash_order(f"kernel{number}" for number in range(10))
    skipped = dict.fromkeys([names[1], names[4]], "a reason")
    assert list(sample.first_in_order(sorted(names), 3, skipped)) == names[:4]


def test_each_package_has_as_many_contracts_as_the_rule_takes() -> None:
    counts = [len(list((sample.CONTRACTS / package.name).glob("*.contract"))) for package in sample.PACKAGES]
    assert counts == [sample.WITHOUT_DOT + sample.WITH_DOT] * 2 + [sample.OF_CUDA_PACKAGE] * 2


def test_no_contract_has_a_trust_clause() -> None:
    assert [path.name for path in sample.CONTRACTS.rglob("*.contract") if "\n  trust " in path.read_text()] == []


def test_kernels_are_found_by_their_definitions() -> None:
    source = """
        // __global__ void commented(int) {}
        __global__ void declared(int);
        template <int N> __global__ __launch_bounds__(max(N, 32), 1) void bounded(int n) {}
        static __global__ void
        plain(float* x) { helper(x); }
    """
    assert kernels_defined_in(source) == ["bounded", "plain"]


def test_a_dot_counts_through_helpers_in_other_modules() -> None:
    sources = {
        "helpers": "@triton.jit\ndef product(a): return tl.dot(a, a)",
        "kernels": "@triton.jit\ndef attend(a): product(a)\n@triton.jit\ndef copy(a): tl.load(a)",
    }
    assert functions_with_dot(sources) == {"helpers:product", "kernels:attend"}


def test_a_saved_unit_loses_its_trust_clauses_and_keeps_its_length() -> None:
    unit = (CONTRACT + TRUST).encode()
    assert b"trust" not in without_trust(unit)
    assert len(without_trust(unit)) == len(unit)


def test_only_the_pass_that_proves_is_timed() -> None:
    assert PROOF_TIME.findall("      0.1 ms  check variants\n   1234.5 ms  check\n      9.0 ms  assemble\n") == [
        "1234.5"
    ]


def test_a_refused_kernel_counts_against_both_shares() -> None:
    def measured(**results: Any) -> Measurement:
        return Measurement("package", "kernel", "group", "sm_80", **results)

    column = summary.column(
        [
            measured(verdicts={"bounds": "proved"}, proof_seconds=0.5),
            measured(
                verdicts={"bounds": "guarded"},
                reasons={"races": "why"},
                trusts_only_past_limits=True,
                proof_seconds=1.0,
            ),
            measured(verdicts={"bounds": "trusted"}, reasons={"bounds": "why"}, proof_seconds=9.0),
            measured(error="error: a race"),
        ],
        skipped=2,
    )
    assert list(column.values()) == [4, 2, "2 (50%)", 1, "1 (25%)", "2 (50%)", 1, "1.00", "9.00"]
