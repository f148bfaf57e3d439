"""A fault that the prover could overlook is never proved, and a correct kernel that looks faulty is never refused."""

import re

import pytest

from twins import FOLDER

FOUND = re.findall(
    r"^=== (\w+): (\w+)\n(.*?)^---\n(.*?)(?=^===|\Z)", (FOLDER / "subtle.kernels").read_text(), re.M | re.S
)
FAULTY = [pytest.param(*rest, id=name) for name, *rest in FOUND if rest[0] != "correct"]
CORRECT = [pytest.param(*rest, id=name) for name, verdict, *rest in FOUND if verdict == "correct"]


def write(bench, source, contract):
    bench.write("hopper.cuh", (FOLDER / "hopper.cuh").read_text())
    name = "k.ptx" if source.startswith(".version") else "k.cu"
    return bench.write(name, source), bench.contract(contract), "--arch sm_90a"


@pytest.mark.parametrize(("broken", "source", "contract"), FAULTY)
def test_the_fault_is_found_or_else_trusted(bench, broken, source, contract):
    errors = bench.refuse(*write(bench, source, contract), "--strict --no-guard")
    assert re.match(
        f"error: (--strict refuses 'k', which is trusted for .*{broken}|'k' (has a race|uses|copies|writes|deadlocks))",
        errors,
    )


@pytest.mark.parametrize(("source", "contract"), CORRECT)
def test_the_correct_kernel_links(bench, source, contract):
    assert "warning" not in bench.link(*write(bench, source, contract))
