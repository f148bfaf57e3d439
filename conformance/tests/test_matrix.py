"""Each frontend in each of its roles, from an installation. `./dev conform` runs every pair."""

import shutil
from xml.etree import ElementTree

import pytest

from workbench import DEVICE

FRONTENDS = "simt,tile,cuda,ptx,bitcode,triton,numba,rust"
"""Those that every environment of the tests has. `./dev producers` runs the others."""


@pytest.mark.parametrize(
    ("callers", "callees"), [(FRONTENDS, "cuda,simt"), ("cuda,host", FRONTENDS)], ids=["callers", "callees"]
)
def test_every_frontend_calls_and_is_called(bench, prefix, callers, callees):
    chosen = f"--caller {callers} --callee {callees}"
    done = bench.shell(f"{prefix}/bin/ferrule conform --device {DEVICE} {chosen} --junit all.xml", timeout=1800)
    cells = {suite.get("name"): suite for suite in ElementTree.parse(bench.folder / "all.xml").getroot()}
    assert set(cells) == {f"{caller}.{callee}" for caller in callers.split(",") for callee in callees.split(",")}
    absent = [name for name, cell in cells.items() if "not installed" in ElementTree.tostring(cell, "unicode")]
    for name, cell in cells.items():
        assert cell.get("failures") == "0"
        assert int(cell.get("tests")) - int(cell.get("skipped")) >= 20 or name in absent, name
    assert cells["cuda.cuda"].get("skipped") == "0"
    assert "[16/16]" in done.stderr
    assert all("rust" in name for name in absent)
    if absent:
        assert not shutil.which("rustc")
        pytest.skip("all but Rust passed; rustc is not installed")
