"""`ferrule.link`, its cache, and `ferrule.load`."""

import json
import os
import pickle
import py_compile
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from workbench import NUMBA, TRITON

FILL = '#include "value.hpp"\nFERRULE_KERNEL() void fill(Disjoint<float> y) { if (auto s = y.mine()) *s = VALUE; }'


@pytest.fixture(autouse=True)
def in_folder(bench, monkeypatch):
    monkeypatch.chdir(bench.folder)
    monkeypatch.setenv("FERRULE_CACHE", str(bench.folder / "cache"))
    bench.write("fill.simt.cpp", FILL)
    bench.write("value.hpp", "#define VALUE 1")


@pytest.fixture
def links(bench, monkeypatch):
    """Counts the runs of ptxas, which first runs the script `meanwhile`."""
    real = shutil.which("ptxas")
    (bench.folder / "toolkit").mkdir()
    for part in ("include", "nvvm"):
        (bench.folder / "toolkit" / part).symlink_to(Path(real).resolve().parents[1] / part)
    bench.write("meanwhile", "")
    runs = bench.folder / bench.write("runs", "")
    script = f'#!/bin/sh\ncase "$*" in *sm_80*) echo >>"{runs}"; . ./meanwhile;; esac\nexec "{real}" "$@"\n'
    (bench.folder / bench.write("toolkit/bin/ptxas", script)).chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(bench.folder / "toolkit"))
    return lambda: len(runs.read_text())


def entries():
    return sorted(Path("cache/entries").glob("?" * 64), key=lambda path: path.stat().st_mtime_ns)


def filled(app):
    y = np.zeros(1, np.float32)
    app.fill(y)
    return y[0]


def test_the_cache_goes_by_content(bench, links):
    assert filled(ferrule.link(["fill.simt.cpp"])) == 1
    os.utime("fill.simt.cpp", (0, 0))
    assert (filled(ferrule.link(Path("fill.simt.cpp"))), links()) == (1, 1)
    before = os.stat("value.hpp")
    bench.write("value.hpp", "#define VALUE 2")
    os.utime("value.hpp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (filled(ferrule.link(["fill.simt.cpp"])), links()) == (2, 2)
    assert (filled(ferrule.link(["fill.simt.cpp"], cache=False)), links()) == (2, 3)


def test_options_are_part_of_the_key_and_odd_paths_are_followed(bench, links):
    os.remove("value.hpp")
    header = bench.write("a b#$é/value.hpp", "#define VALUE (BASE + 1)")
    values = [filled(ferrule.link("fill.simt.cpp", include_dirs="a b#$é", defines={"BASE": n})) for n in (1, 2, 1)]
    assert (values, links()) == ([2, 3, 2], 2)
    bench.write(header, "#define VALUE 9")
    assert filled(ferrule.link("fill.simt.cpp", include_dirs=["a b#$é"], defines=["BASE=1"])) == 9


def test_the_cache_notices_what_was_absent_and_what_is_no_file(bench, links, monkeypatch):
    os.remove("value.hpp")
    bench.write("far/value.hpp", '#if __has_include("extra.hpp")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif')
    bench.write("other/value.hpp", "#define VALUE 5")
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", "far")

    def link():
        return filled(ferrule.link("fill.simt.cpp", include_dirs="near")), links()

    assert [link(), link()] == [(1, 1)] * 2
    bench.write("far/extra.hpp", "")
    assert link() == (2, 2)
    # It is a system header.
    bench.write("far/value.hpp", "#define VALUE 3")
    assert link() == (3, 3)
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", "other")
    assert link() == (5, 4)
    bench.write("near/value.hpp", "#define VALUE 6")
    assert link() == (6, 5)
    Path("toolkit/bin/ptxas").touch()
    assert link() == (6, 6)


def test_the_cache_follows_a_cuda_files_flags(bench):
    bench.write("fill.cu", '#ifndef N\n#define N 1\n#endif\nextern "C" __global__ void fill(float* y) { *y = N; }')
    inputs = ["fill.cu", bench.contract("kernel fill(y: write f32[1])\n  block 1\n  grid 1")]
    assert filled(ferrule.link(inputs)) == 1
    entry = {"directory": str(bench.folder), "file": "fill.cu", "command": "nvcc --options-file flags -c fill.cu"}
    bench.write("build/compile_commands.json", json.dumps([entry]))
    for value in (2, 3):
        bench.write("flags", f"-DN={value}")
        assert filled(ferrule.link(inputs)) == value


TRITON_FILL = """
@ferrule.contract("kernel fill(y: write f32[1])\\n  grid 1")
@triton.jit
def fill(y):
    tl.store(y, VALUE)
"""


def test_a_python_input_is_cached_by_what_it_produces(bench, links):
    bench.write(
        "fill.py", f"import sizes\nVALUE = tl.constexpr(sizes.SIZE + int(open('more').read())){TRITON_FILL}", TRITON
    )
    bench.write("sizes.py", "SIZE = 1")
    py_compile.compile("sizes.py")
    bench.write("more", "10")
    assert (filled(ferrule.link("fill.py")), links()) == (11, 1)
    bench.write("more", "010")
    assert (filled(ferrule.link("fill.py")), links()) == (11, 1)
    bench.write("more", "20")
    assert filled(ferrule.link("fill.py")) == 21
    # Python would take its bytecode for current.
    before = os.stat("sizes.py")
    bench.write("sizes.py", "SIZE = 2")
    os.utime("sizes.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert filled(ferrule.link("fill.py")) == 22
    # 22.0 becomes 23.0 in Triton's entry, which is still JSON and PTX.
    damaged = [entry for entry in entries() if b'"ptx"' in entry.read_bytes() and b"1102053376" in entry.read_bytes()]
    assert damaged
    for entry in damaged:
        entry.write_bytes(entry.read_bytes().replace(b"1102053376", b"1102577664"))
    bench.write("more", "020")
    assert filled(ferrule.link("fill.py")) == 22


def test_a_damaged_or_unwritable_cache_only_costs_a_link(bench, links, monkeypatch):
    ferrule.link("fill.simt.cpp")
    wholes = {entry: entry.read_bytes() for entry in entries()}
    damages = [
        lambda whole: b"",
        lambda whole: whole[:-100],
        lambda whole: whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:],
        lambda whole: next(other for other in wholes.values() if other != whole),
    ]
    for count, damage in enumerate(damages, 2):
        for entry, whole in wholes.items():
            entry.write_bytes(damage(whole))
        assert (filled(ferrule.link("fill.simt.cpp")), links()) == (1, count)
    monkeypatch.setenv("FERRULE_CACHE", "value.hpp/cache")
    assert filled(ferrule.link("fill.simt.cpp")) == 1


def test_the_least_recently_used_entries_go_and_no_other_file(bench, monkeypatch):
    def link(number):
        """The entries that it adds."""
        before = set(entries())
        ferrule.link("fill.simt.cpp", defines={"UNUSED": number})
        return set(entries()) - before

    first, _second = link(1), link(2)
    monkeypatch.setenv("FERRULE_CACHE_SIZE", str(sum(entry.stat().st_size for entry in entries())))
    strangers = [Path("cache/notes"), Path("cache/entries/notes"), Path("cache/entries", "0" * 64)]
    for stranger in strangers:
        shutil.copy(min(first), stranger)
        os.utime(stranger, (0, 0))
    assert link(1) == set()
    third = link(3)
    assert third and set(entries()) == first | third | {strangers[-1]}
    assert all(stranger.exists() for stranger in strangers)
    monkeypatch.setenv("FERRULE_CACHE_SIZE", "large")
    with pytest.raises(ferrule.Error, match="FERRULE_CACHE_SIZE is 'large'"):
        link(1)


def test_an_input_that_changes_during_its_link_is_not_cached(bench, links):
    bench.write("meanwhile", "echo '#define VALUE 2' >value.hpp")
    assert [filled(ferrule.link("fill.simt.cpp")) for _ in range(2)] == [1, 2]


def test_of_many_processes_one_links(links):
    script = "import ferrule; print(*ferrule.link('fill.simt.cpp', arch='sm_80'))"
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(6)]
    assert [process.communicate()[0] for process in processes] == [b"fill\n"] * 6
    assert links() == 1


def test_a_link_finds_the_gpus_but_leaves_the_driver_out_of_this_process(bench):
    script = """
        import ferrule
        for _ in range(2):
            (function,) = ferrule.link("fill.simt.cpp").describe()["functions"]
            print(*(body["architecture"] for body in function["bodies"]), "libcuda" in open("/proc/self/maps").read())
        """
    drivers = f"{bench.ferrule('--prefix').stdout.strip()}/fake_gpu"
    environment = os.environ | {"LD_LIBRARY_PATH": drivers, "FAKE_GPU": "89 100000"}
    printed = bench.shell(f"{sys.executable} {bench.write('main.py', script)}", env=environment).stdout
    assert printed == "sm_80 sm_89 False\n" * 2


def test_imported_and_running_files_are_compiled_as_they_are_now(bench):
    library = """
        SHIFT = 0
        @cuda.jit(device=True)
        def inner(x):
            return x + SHIFT
        @ferrule.contract("device shifted(x: f32) -> f32")
        @cuda.jit(device=True)
        def shifted(x):
            return numba.float32(inner(x))
        # While this module's import is under way.
        ferrule.link([__file__, "fill.simt.cpp"])
        """
    main = """
        import multiprocessing, sys, types, numpy, library
        print("started")
        VALUE = tl.constexpr(float(sys.argv[1]))
        shifted = ferrule.declare("device shifted(x: f32) -> f32")
        ferrule.contract("kernel twice(y: mut f32[1])\\n  grid 1")
        @triton.jit
        def twice(y):
            tl.store(y, tl.load(y) * 2)
        @ferrule.contract("kernel add(y: mut f32[1])\\n  grid 1")
        @triton.jit
        def add(y):
            tl.store(y, tl.load(y) + shifted(VALUE))
        def run(name):
            app, y = ferrule.link([__file__, name, "fill.simt.cpp"]), numpy.zeros(1, "f4")
            for kernel in (app.fill, app.add, app.twice):
                kernel(y)
            return y[0]
        # As a launch through Numba would, on a machine with a GPU.
        library.cuda.dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(8, 0))
        library.inner.compile_device((library.numba.float32,))
        library.SHIFT = 10
        print(run("library.py"), flush=True)
        library.SHIFT, VALUE = 20, tl.constexpr(4.0)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply(run, ["py:library"]))
        """
    bench.write("library.py", library, NUMBA)
    assert bench.shell(f"{sys.executable} {bench.write('main.py', main, TRITON)} 3").stdout == "started\n28.0\n50.0\n"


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
