"""`ferrule.link`, its cache, and `ferrule.load`."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from workbench import NUMBA

FILL = '#include "value.hpp"\nFERRULE_KERNEL() void fill(Disjoint<float> y) { if (auto s = y.mine()) *s = VALUE; }'


@pytest.fixture(autouse=True)
def in_folder(bench, monkeypatch):
    monkeypatch.chdir(bench.folder)
    monkeypatch.setenv("FERRULE_CACHE", str(bench.folder / "cache"))
    bench.write("fill.simt.cpp", FILL)
    bench.write("value.hpp", "#define VALUE 1")


@pytest.fixture
def links(monkeypatch):
    """The processes that are started."""
    started, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda command, **options: started.append(command) or run(command, **options)
    )
    return started


def filled(app):
    y = np.zeros(1, np.float32)
    app.fill(y)
    return y[0]


def test_the_cache_goes_by_content(bench, links):
    assert filled(ferrule.link(["fill.simt.cpp"])) == 1
    os.utime("fill.simt.cpp", (0, 0))
    assert (filled(ferrule.link(Path("fill.simt.cpp"))), len(links)) == (1, 1)
    before = os.stat("value.hpp")
    bench.write("value.hpp", "#define VALUE 2")
    os.utime("value.hpp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (filled(ferrule.link(["fill.simt.cpp"])), len(links)) == (2, 2)
    assert (filled(ferrule.link(["fill.simt.cpp"], cache=False)), len(links)) == (2, 3)


def test_options_are_part_of_the_key_and_odd_paths_are_followed(bench, links):
    os.remove("value.hpp")
    header = bench.write("a b#$é/value.hpp", "#define VALUE (BASE + 1)")
    values = [filled(ferrule.link("fill.simt.cpp", include_dirs="a b#$é", defines={"BASE": n})) for n in (1, 2, 1)]
    assert (values, len(links)) == ([2, 3, 2], 2)
    bench.write(header, "#define VALUE 9")
    assert filled(ferrule.link("fill.simt.cpp", include_dirs=["a b#$é"], defines=["BASE=1"])) == 9


def test_a_python_input_is_linked_again_when_what_it_imports_changes(bench, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(bench.folder / "elsewhere"), prepend=os.pathsep)
    source = """
        import constants
        @ferrule.contract("kernel fill(y: write f32[1])\\n  block 1\\n  grid 1")
        @cuda.jit
        def fill(y):
            y[0] = constants.VALUE
    """
    bench.write("kernels/fill.py", source, NUMBA)
    for value in (3, 40):
        bench.write("elsewhere/constants.py", f"VALUE = {value}")
        assert filled(ferrule.link("kernels/fill.py")) == value


def test_a_damaged_or_unwritable_cache_only_costs_a_link(bench, links, monkeypatch):
    ferrule.link("fill.simt.cpp")
    (entry,) = (path for path in Path("cache").iterdir() if path.suffix == "")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert (filled(ferrule.link("fill.simt.cpp")), len(links)) == (1, 2)
    monkeypatch.setenv("FERRULE_CACHE", "value.hpp/cache")
    assert filled(ferrule.link("fill.simt.cpp")) == 1


def test_an_input_that_changes_during_its_link_is_not_cached(bench, monkeypatch):
    run = subprocess.run
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda *a, **k: [run(*a, **k), bench.write("value.hpp", "#define VALUE 2")][0])
        assert filled(ferrule.link("fill.simt.cpp")) == 1
    assert filled(ferrule.link("fill.simt.cpp")) == 2


def test_of_many_processes_one_links(bench):
    bench.write("noisy.py", 'open("links", "a").write("x")')
    script = "import ferrule; print(*ferrule.link(['fill.simt.cpp', 'noisy.py'], arch='sm_80'))"
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(6)]
    assert [process.communicate()[0] for process in processes] == [b"fill\n"] * 6
    assert Path("links").read_text() == "x"


def test_errors_and_warnings_come_as_pythons(bench):
    with pytest.raises(ferrule.LinkError, match=r"bad\.simt\.cpp:1:.*undeclared"):
        ferrule.link(bench.write("bad.simt.cpp", "int f() { return x; }"))
    with pytest.raises(ferrule.LinkError, match=r"cannot read '-missing\.cu'"):
        ferrule.link("-missing.cu")
    with pytest.raises(ferrule.LinkError, match="--strict refuses 'k'"):
        ferrule.link(bench.write("k.cu", "__global__ void k(int* p) { p[p[0]] = 1; }"), strict=True)
    with pytest.raises(ferrule.Error, match="not an architecture"):
        ferrule.link("fill.simt.cpp", arch="hopper")
    bench.write("value.hpp", "#warning careful\n#define VALUE 1")
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"value\.hpp:1:2: warning: careful"):
            ferrule.link("fill.simt.cpp")


def test_a_module_is_saved_loaded_and_pickled_and_a_truncated_one_is_refused(bench):
    app = ferrule.link("fill.simt.cpp")
    app.save("app.fer")
    assert app.describe()["functions"][0]["bodies"][0] == bench.bodies()["fill"]
    assert filled(ferrule.load("app.fer")) == filled(pickle.loads(pickle.dumps(app))) == 1
    whole = Path("app.fer").read_bytes()
    for size in (0, 10, len(whole) - 1):
        Path("app.fer").write_bytes(whole[:size])
        with pytest.raises(ferrule.LinkError, match=r"app\.fer"):
            ferrule.load("app.fer")


def test_one_file_defines_links_and_launches(bench):
    shutil.copy(Path(__file__).parents[2] / "docs/examples/python/one_file.py", ".")
    assert bench.shell(f"{sys.executable} one_file.py").stdout == "[ 1.  2.  5. 10.]\n"


@pytest.mark.parametrize("is_first", [True, False])
def test_it_shares_a_process_with_other_copies_of_llvm(bench, is_first):
    ours = "import ferrule, numpy; y = numpy.zeros(1, 'f4'); ferrule.link('fill.simt.cpp').fill(y); print(y[0])"
    theirs = "import triton, triton.compiler, numba; print(numba.njit(lambda x: x + 1)(1))"
    script = "\n".join([ours, theirs, ours] if is_first else [theirs, ours, theirs])
    printed = bench.shell(f"{sys.executable} {bench.write('both.py', script)}").stdout.split()
    assert printed == (["1.0", "2", "1.0"] if is_first else ["2", "1.0", "2"])
