"""Files that a release wrote, which every later one must take. Never make them again: add newer ones.

In format_1/, they came from:

    ferrule link kernels.cu kernels.contract gather.simt.cpp --arch sm_80,sm_90a -o app.fer
    ferrule inspect app.fer --json                              # app.json
    ferrule compile kernels.cu kernels.contract -o kernels.ptx  # and kernels.bc
    ferrule compile gather.simt.cpp -o gather.ptx               # and gather.bc
    ferrule link saxpy.cubin saxpy.contract -o saxpy.fer        # of docs/examples/binaries, for sm_80

In format_2/, app.fer and app.json came from those sources and guarded.cu, and the units from the same commands, with
guarded.ptx and guarded.bc.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FIXTURES / "app.json").read_text())


def without_new_members(found, expected):
    if isinstance(expected, dict):
        return {key: without_new_members(found[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [without_new_members(*pair) for pair in zip(found, expected, strict=True)]
    return found


def verdicts(module):
    return {
        (function["name"], body["architecture"], body.get("variant")): {
            subject: entry["verdict"] for subject, entry in body["verdicts"].items()
        }
        for function in module["functions"]
        for body in function["bodies"]
    }


def inspect(bench):
    return json.loads(bench.ferrule("inspect app.fer --json").stdout)


def check_values(bench):
    ramp = np.arange(70)
    assert bench.run("shift", y=np.float32(ramp), by=np.float32(ramp / 2)).tolist() == list(1.5 * ramp)
    assert bench.run("shift", y=np.int64(ramp << 40)).tolist() == list((ramp << 40) + 8)
    assert bench.run("plot", count=40, line="-1,0.5,3,100").tolist() == list(97 - ramp[:40] / 2)
    table = np.float32([2, 5, 9])
    assert bench.run("gather", table=table, indices=np.int32([2, 0, 1, 2])).tolist() == [4.5, 1, 2.5, 4.5]
    fault = bench.fault("gather", table=table, indices=np.int32([7]))
    assert "gather.simt.cpp:8:" in fault
    assert "index 7" in fault
    assert "count <= 1000" in bench.fault("plot", count=1001, line="1,1,1,1")


def test_a_module_of_format_1_loads_whole_and_runs(bench):
    shutil.copy(FIXTURES / "app.fer", bench.folder)
    assert without_new_members(inspect(bench), EXPECTED) == EXPECTED | {"format": 2}
    check_values(bench)


def test_a_module_of_format_1_gains_no_claim_that_was_never_checked(bench):
    shutil.copy(FIXTURES / "app.fer", bench.folder)
    assert {each["initialisation"] for each in verdicts(inspect(bench)).values()} == {"trusted"}


def test_a_module_of_format_1_that_has_only_machine_code_loads(bench):
    shutil.copy(FIXTURES / "saxpy.fer", bench.folder / "app.fer")
    (image,) = inspect(bench)["images"]
    assert (image["architecture"], image["ptx_bytes"], image["cubin_bytes"]) == ("sm_80", 0, 3240)
    assert bench.bodies()["saxpy"]["contract"].startswith("kernel saxpy(a: f32, x: read f32[n], y: mut f32[n], n: i32)")


@pytest.mark.parametrize("units", [("kernels.ptx", "gather.bc"), ("kernels.bc", "gather.ptx")], ids=" ".join)
def test_units_of_format_1_link_with_the_same_verdicts_and_run(bench, units):
    for unit in units:
        shutil.copy(FIXTURES / unit, bench.folder)
    bench.link(*units, "--arch sm_80,sm_90a")
    assert verdicts(inspect(bench)) == {
        body: old | {"initialisation": "proved"} for body, old in verdicts(EXPECTED).items()
    }
    check_values(bench)


SECOND = FIXTURES.with_name("format_2")


def check_guarded_values(bench):
    table = np.float32([[1, 2], [3, 4], [5, 6]])
    assert bench.run("rows", x=table, ids=np.int32([2, 0])).tolist() == [[5, 6], [1, 2]]
    assert "guarded.cu:" in bench.fault("rows", x=table, ids=np.int32([3]))


def test_a_module_of_format_2_loads_whole_and_runs(bench):
    shutil.copy(SECOND / "app.fer", bench.folder)
    expected = json.loads((SECOND / "app.json").read_text())
    assert without_new_members(inspect(bench), expected) == expected
    check_values(bench)
    check_guarded_values(bench)


@pytest.mark.parametrize("endings", [("ptx", "bc", "ptx"), ("bc", "ptx", "bc")], ids=" ".join)
def test_units_of_format_2_link_with_the_same_verdicts_and_run(bench, endings):
    units = [f"{stem}.{ending}" for stem, ending in zip(("kernels", "gather", "guarded"), endings, strict=True)]
    for unit in units:
        shutil.copy(SECOND / unit, bench.folder)
    bench.link(*units, "--arch sm_80,sm_90a")
    assert verdicts(inspect(bench)) == verdicts(json.loads((SECOND / "app.json").read_text()))
    check_values(bench)
    check_guarded_values(bench)
