"""The whole matrix, from an installation."""

import shutil
from xml.etree import ElementTree

import pytest

from workbench import DEVICE

FRONTENDS = ["simt", "tile", "cuda", "ptx", "bitcode", "triton", "numba", "rust"]
"""Those that every environment of the tests has. `./dev producers` runs the others."""


def test_every_frontend_calls_every_other(bench, prefix):
    chosen = f"--caller {','.join(FRONTENDS)},host --callee {','.join(FRONTENDS)}"
    done = bench.shell(f"{prefix}/bin/ferrule conform --device {DEVICE} {chosen} --junit all.xml", timeout=1800)
    cells = {suite.get("name"): suite for suite in ElementTree.parse(bench.folder / "all.xml").getroot()}
    assert list(cells) == [f"{caller}.{callee}" for caller in [*FRONTENDS, "host"] for callee in FRONTENDS]
    absent = [name for name, cell in cells.items() if "not installed" in ElementTree.tostring(cell, "unicode")]
    for name, cell in cells.items():
        passed = int(cell.get("tests")) - int(cell.get("skipped"))
        assert cell.get("failures") == "0"
        assert passed >= 20 or name in absent, name
    assert cells["cuda.cuda"].get("skipped") == cells["host.cuda"].get("skipped") == "0"
    assert "[72/72]" in done.stderr
    assert all("rust" in name for name in absent)
    if absent:
        assert not shutil.which("rustc")
        pytest.skip("all but Rust passed; rustc is not installed")
