"""`ferrule check` and `pytest --ferrule` on programs that know nothing of Ferrule, and `ferrule.serve` after them."""

import json
import os
import sys
from pathlib import Path

import pytest

from workbench import DEVICE, needs_gpu

PROGRAMS = Path(__file__).parent / "programs"
HEADER = f"import sys, torch, triton\nimport triton.language as tl\nDEVICE = {DEVICE!r}\n"

KERNELS = """
    @triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])
    @triton.jit
    def add_bias(x, bias, y, pitch, cols, BLOCK: tl.constexpr):
        row, col = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + row * pitch + col, col < cols)
        if bias is not None:
            values += tl.load(bias + col, col < cols)
        tl.store(y + row * cols + col, values, col < cols)

    @triton.jit
    def double(x, y, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, 2 * tl.load(x + i))

    def biased(x, bias=None):
        rows, cols = x.shape
        y = torch.empty((rows, cols), device=x.device)
        add_bias[lambda meta: (rows, triton.cdiv(cols, meta["BLOCK"]))](x, bias, y, x.stride(0), cols)
        return y

    def doubled(x, y=None):
        y = torch.empty_like(x) if y is None else y
        double[(triton.cdiv(x.numel(), 128),)](x, y, x.numel(), BLOCK=128)
        return y

    def ones(*shape):
        return torch.ones(shape, device=DEVICE)
"""


@pytest.fixture
def program(bench, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    bench.write("kernels.py", KERNELS, HEADER)
    return lambda text, name="app.py": bench.write(name, text, "from kernels import *\n")


def check(bench, command, flags="", status=0):
    done = bench.ferrule(f"check --json report.json {flags} -- {sys.executable} {command}", status)
    return done, json.loads((bench.folder / "report.json").read_text())


def rules(report):
    return [(each["rule"], each["kernel"]) for each in report["findings"] if each["rule"] != "overflow"]


def test_a_correct_program_gets_contracts_and_then_launches_from_its_module(bench, program):
    steps = """
        for rows, cols in eval(sys.argv[1]):
            assert (biased(ones(rows, cols + 3)[:, :cols], ones(cols)) == 2).all()
            assert (biased(ones(rows, cols + 3)[:, :cols]) == 1).all()
    """
    done, report = check(bench, f"{program(steps)} [(3,70),(5,200)]", "--save contracts -o app.fer")
    assert "4 launches of 1 kernel: 0 errors, 0 warnings, 0 faults at untried sizes" in done.stdout
    assert report["kernels"][0]["as_launched"] == "proved"
    assert report["kernels"][0]["verdicts"]["bounds"] == "guarded"

    saved = (bench.folder / "contracts/kernels.contract").read_text()
    assert "x: read f32[rows, cols] strides [pitch, 1]" in saved
    assert "grid rows, ceil_div(cols, BLOCK)" in saved
    bench.ferrule("link kernels.py contracts/kernels.contract -o linked.fer")

    served = "import ferrule; server = ferrule.serve('app.fer')\nimport app\nprint(server.misses())\n"
    cold = os.environ | {"TRITON_CACHE_DIR": str(bench.folder / "cold")}
    assert bench.shell(f"{sys.executable} {bench.write('served.py', served)} [(7,333)]", env=cold).stdout == "[]\n"
    assert not list(bench.folder.glob("cold/*/*.ptx"))


def test_a_launch_that_the_module_lacks_goes_to_the_jit_and_is_listed(bench, program):
    check(bench, program("doubled(ones(256))"), "-o app.fer")
    served = """
        import ferrule
        server = ferrule.serve("app.fer")
        assert (doubled(ones(1024)) == 2).all() and (doubled(ones(256).half()) == 2).all()
        print([(miss.kernel, miss.count) for miss in server.misses()])
    """
    # Without a GPU, Triton's own JIT runs only under `ferrule check`.
    done, report = check(bench, program(served))
    assert done.stdout.startswith("[('double', 1)]\n")
    assert report["kernels"][0]["launches"] == 1


def test_a_fault_names_both_lines_and_the_sizes(bench, program):
    done, report = check(bench, program("doubled(ones(100))"), "--sarif report.sarif -o app.fer", status=1)
    (fault,) = report["findings"]
    lines = (bench.folder / "kernels.py").read_text().splitlines()
    assert "tl.load(x + i)" in lines[fault["location"]["line"] - 1]
    assert "double[(" in lines[fault["launched_at"]["line"] - 1]
    assert "with x: f32[100], y: f32[100], n = 100, BLOCK = 128" in done.stdout
    (result,) = json.loads((bench.folder / "report.sarif").read_text())["runs"][0]["results"]
    assert result["level"] == "error"
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "kernels.py"
    assert not (bench.folder / "app.fer").exists()


def test_a_size_that_was_not_tried_is_no_error(bench, program):
    done, report = check(bench, program("doubled(ones(256)), doubled(ones(384))"))
    assert rules(report) == [("untried", "double")]
    assert "'double' is wrong when n is no multiple of 128" in done.stdout
    assert "it is safe with: requires n % BLOCK == 0" in done.stdout


def test_a_stride_of_another_array_is_untried(bench, program):
    text = """
        @triton.jit
        def copy(x, x_pitch, y, y_pitch, cols):
            row, col = tl.program_id(0).to(tl.int64), tl.arange(0, 64)
            tl.store(y + row * y_pitch + col, tl.load(x + row * y_pitch + col, col < cols), col < cols)

        for x, y in ((ones(3, 40), ones(3, 40)), (ones(5, 24), ones(5, 24))):
            copy[(x.shape[0],)](x, x.stride(0), y, y.stride(0), x.shape[1])
    """
    _, report = check(bench, program(text))
    assert rules(report) == [("untried", "copy")] and "pitch ==" in report["findings"][0]["condition"]


def test_a_table_that_is_larger_than_needed_gets_conditions_on_its_extents(bench, program):
    text = """
        @triton.jit
        def scale(x, table, pitch, GROUP: tl.constexpr, WIDTH: tl.constexpr):
            row, col = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
            place = x + row * WIDTH + col
            tl.store(place, tl.load(place) * tl.load(table + row // GROUP * pitch + col))

        for x, table in ((ones(12, 32), ones(5, 40)), (ones(18, 32), ones(7, 56))):
            scale[(x.shape[0],)](x, table, table.stride(0), GROUP=3, WIDTH=32)
    """
    _, report = check(bench, program(text))
    assert rules(report) == [("untried", "scale")] and report["kernels"][0]["verdicts"]["bounds"] != "trusted"
    assert all(part in report["findings"][0]["condition"] for part in ("* GROUP", ">= WIDTH"))


def test_leaving_a_view_but_not_its_storage_is_a_warning(bench, program):
    _, report = check(bench, program("doubled(ones(128)[:100], ones(128)[:100])"))
    assert rules(report) == [("leaves-view", "double")]


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ("x[:256], x[1:257]", [("fault", "double")]),
        ("x[:256], x[256:]", []),
    ],
    ids=["shifted", "apart"],
)
def test_arrays_that_overlap_are_not_taken_for_disjoint(bench, program, arrays, expected):
    launches = f"x = ones(512)\ndoubled(ones(256), ones(256))\ndoubled({arrays})"
    _, report = check(bench, program(launches), status=len(expected))
    assert [each for each in rules(report) if each[0] != "untried"] == expected
    assert (report["kernels"][0]["as_launched"] == "proved") == (not expected)
    assert not expected or "'x' and 'y' overlap" in report["findings"][0]["message"]


def test_arrays_that_are_only_read_may_overlap(bench, program):
    _, report = check(bench, program("x = ones(3, 100)\nbiased(x, x[1])"))
    assert report["kernels"][0]["as_launched"] == "proved"


def test_a_child_process_is_recorded_and_the_recording_is_checked_elsewhere(bench, program):
    program("doubled(ones(100))", "child.py")
    parent = bench.write("parent.py", "import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])\n")
    bench.ferrule(f"check --record made -- {sys.executable} {parent}")
    (bench.folder / "made").rename(bench.folder / "carried")
    (bench.folder / "kernels.py").unlink()
    assert "error: 'double' reads index" in bench.ferrule("check --from carried", status=1).stdout


def test_a_command_that_fails_by_itself_is_reported_as_that(bench):
    done, report = check(bench, "-c 'raise SystemExit(7)'", status=3)
    assert "the command has failed by itself, with status 7" in done.stderr
    assert report["command_status"] == 7


def test_an_edited_contract_is_not_replaced(bench, program):
    bench.ferrule(f"check --record made -- {sys.executable} {program('doubled(ones(256))')}")
    bench.ferrule("check --from made --save contracts")
    path = bench.folder / "contracts/kernels.contract"
    edited = path.read_text() + "# mine\n"
    path.write_text(edited)
    assert "kernels.contract.new" in bench.ferrule("check --from made --save contracts").stderr
    assert path.read_text() == edited


@pytest.mark.parametrize("flags", ["", "--numprocesses 2"])
def test_under_pytest_the_test_that_made_the_launch_fails(bench, program, flags):
    tests = """
        def test_whole_blocks():
            assert (doubled(ones(256)) == 2).all()

        def test_part_of_a_block():
            doubled(ones(100))
    """
    printed = bench.shell(f"{sys.executable} -m pytest --ferrule {flags} {program(tests, 'test_it.py')}", 1).stdout
    assert "FAILED test_it.py::test_part_of_a_block" in printed
    assert "1 failed, 1 passed" in printed
    assert "2 launches of 1 kernel: 1 error" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "give either a command"),
        ("-- no-such-program", "cannot run 'no-such-program'"),
        ("--from nowhere", "nowhere is no folder"),
        ("--json a --sarif a -- true", "one file is given for two outputs"),
        ("--json missing/a -- true", "cannot write missing/a"),
    ],
)
def test_bad_usage_is_refused_before_the_command_runs(bench, arguments, message):
    assert message in bench.ferrule(f"check {arguments}", status=2).stderr


def test_a_finding_names_the_copy_of_the_source_that_ran(bench, program):
    for folder in ("old", "new"):
        bench.write(f"{folder}/kernels.py", KERNELS, HEADER)
        _, report = check(bench, program("doubled(ones(100))", f"{folder}/app.py"), status=1)
        assert report["findings"][0]["location"]["file"].endswith(f"{folder}/kernels.py")


@needs_gpu
def test_generated_kernels_are_checked_only_as_launched(bench, program):
    _, report = check(bench, program("torch.compile(lambda x: (2 * x).softmax(1))(ones(64, 256))"))
    assert {each["module"] for each in report["kernels"]} == {"torch._inductor"}
    assert not report["findings"]


@needs_gpu
@pytest.mark.parametrize(("language", "faulty"), [("numba", "transpose"), ("cupy", "scale")])
def test_numba_and_cupy_are_checked_and_served(bench, language, faulty):
    path = PROGRAMS / f"{language}_program.py"
    _, report = check(bench, path, "-o app.fer")
    assert [each["as_launched"] for each in report["kernels"]] == ["proved", "proved"]
    assert all(each["verdicts"]["bounds"] != "trusted" for each in report["kernels"])
    served = f"import ferrule, runpy; s = ferrule.serve('app.fer'); runpy.run_path('{path}'); print(s.misses())"
    assert bench.shell(f'{sys.executable} -c "{served}"').stdout == "[]\n"
    assert ("fault", faulty) in rules(check(bench, f"{path} faulty", status=1)[1])
