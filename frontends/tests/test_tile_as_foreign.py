"""The prover knows nothing of the tile library, so it can check what that generates as it would anyone's PTX."""

import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "docs/examples/tile"


def as_foreign(bench, example, architecture):
    """The PTX without the notes that vouch for it, and its contract for contiguous, aligned arrays."""
    text, has_variants, _ = (EXAMPLES / f"{example}.tile.cpp").read_text().partition("FOR_EACH_WIDTH(")
    source = bench.write("one.tile.cpp", text + "VARIANT(float, 4096)" * bool(has_variants))
    bench.ferrule(f"compile {source} -I {EXAMPLES} --arch {architecture} -o unit.ptx")
    bench.link("unit.ptx", f"--arch {architecture}")
    contract = bench.bodies()[example]["contract"]
    for extents, strides in re.findall(r"\[([^\]]*)\] strides \[([^\]]*)\]", contract):
        contract = contract.replace(f" strides [{strides}]", " align 16")
        inner = extents.split(", ")[1:]
        for axis, stride in enumerate(strides.split(", ")):
            contract = contract.replace(stride, " * ".join(inner[axis:]) or "1")
    ptx = re.sub(r"// ferrule:.*\n", "", (bench.folder / "unit.ptx").read_text())
    return bench.write("foreign.ptx", ptx), bench.contract(contract), f"--arch {architecture} --no-guard"


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("example", ["add", "softmax", "rms_norm"])
def test_it_is_proved_again(bench, example, architecture):
    assert bench.link(*as_foreign(bench, example, architecture), "--strict") == ""


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("example", ["transpose", "gemm"])
def test_no_fault_is_found_in_it(bench, example, architecture):
    said = bench.link(*as_foreign(bench, example, architecture))
    assert "warning" not in said, said
