"""A second link compiles only the inputs that changed, and gives what a link without the cache would."""

import os
import re
import sys
import tempfile

import numpy as np
import pytest

from workbench import NUMBA, TRITON, on_each_triton

ONE_THREAD = "(y: write f32[1])\n  block 1\n  grid 1\n"
TRITON_FILL = """
@ferrule.contract("kernel fill(y: write f32[1])\\n  grid 1")
@triton.jit
def fill(y):
    tl.store(y, VALUE)
"""


@pytest.fixture(autouse=True)
def own_cache(bench, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE", str(bench.folder / "cache"))


def link(bench, arguments, prefix=""):
    """The inputs that were compiled, the module, and all else that the link printed."""
    errors = bench.shell(f"{prefix} ferrule link {arguments} -o app.fer --timings").stderr
    compiled = set(re.findall(r" ms  read (\S+)\n", errors))
    return compiled, (bench.folder / "app.fer").read_bytes(), re.sub(r"(?m)^ +[\d.]+ ms  .*\n", "", errors)


def edit(bench, name, old, new):
    """Keeps the mtime, as a copy with `cp -p` would."""
    path = bench.folder / name
    before = path.stat()
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_mixed_inputs_link_alike_cold_warm_and_on_one_core(bench):
    bench.write("value.h", "#define VALUE 1")
    bench.write("two.ll", "define float @two() {\n  ret float 2.0\n}")
    bench.ferrule("compile two.ll -o two.bc --no-cache")
    cuda = """
        #include "value.h"
        extern "C" __device__ float two(), three(), four();
        extern "C" __global__ void sum(float* y) { *y = VALUE + two() + three() + four(); }
        """
    inputs = [
        bench.write("k.simt.cpp", '#warning "first"\nFERRULE_KERNEL() void k(Disjoint<float> y) { *y.mine() = 1; }'),
        bench.write("sum.cu", cuda),
        bench.write("t.tile.cpp", "#warning second\n#include <ferrule/tile.hpp>\nFERRULE_KERNEL() void t(Partition<float, 128> y) { y.store(zeros<float, 128>()); }"),
        "two.bc",
        bench.ptx("three.ptx", ".visible .func (.param .b32 r) three() { st.param.f32 [r], 3.0; ret; }"),
        bench.write("four.py", "print('Numba')\n@cuda.jit(device=True)\ndef four():\n    return numba.float32(4)", NUMBA),
        bench.write("fill.py", f"print('Triton')\nVALUE = tl.constexpr(5.0){TRITON_FILL}", TRITON),
    ]  # fmt: skip
    contract = bench.contract(f"kernel sum{ONE_THREAD}device four() -> f32")
    arguments = f"{' '.join(inputs)} {contract} --depfile app.d --header app.hpp"
    compiled, module, printed = link(bench, arguments)
    rule, header = ((bench.folder / name).read_text() for name in ("app.d", "app.hpp"))
    assert compiled == set(inputs) and "value.h" in rule
    assert re.fullmatch(r'(?s)(Numba\nTriton\n)+.*"first".*second.*', printed)
    for name in [*inputs, contract, "value.h"]:
        (bench.folder / name).touch()
    assert link(bench, arguments) == (set(), module, printed)
    assert [(bench.folder / name).read_text() for name in ("app.d", "app.hpp")] == [rule, header]

    edit(bench, "value.h", "VALUE 1", "VALUE 7")
    compiled, edited, printed = link(bench, arguments)
    assert compiled == {"sum.cu"} and edited != module
    assert (bench.folder / "app.d").read_text() == rule
    assert bench.run("sum") == 16
    one_core = f"taskset -c {min(os.sched_getaffinity(0))}"
    assert link(bench, f"{arguments} --no-cache", one_core) == (set(inputs), edited, printed)


def test_a_contract_recompiles_only_the_input_that_it_describes(bench):
    template = "template <int N> __global__ void fill(float* y) { *y = N; }"
    triton = "@triton.jit\ndef scale(y, BY: tl.constexpr):\n    tl.store(y, BY)\n@triton.jit\ndef spare(y):\n    tl.store(y, 9)"
    contract = f'kernel fill{ONE_THREAD}  from "fill<1>"\nkernel scale(y: write f32[1])\n  grid 1\n  const BY = 2\n'
    inputs = f"{bench.write('fill.cu', template)} {bench.write('k.py', triton, TRITON)} {bench.contract(contract)}"
    link(bench, inputs)
    edit(bench, "app.contract", "BY = 2", "BY = 3")
    assert (link(bench, inputs)[0], bench.run("scale"), bench.run("fill")) == ({"k.py"}, 3, 1)
    edit(bench, "app.contract", "fill<1>", "fill<4>")
    assert (link(bench, inputs)[0], bench.run("scale"), bench.run("fill")) == ({"fill.cu"}, 3, 4)
    edit(bench, "app.contract", "  block 1\n", "  block 1 + 0\n")
    assert link(bench, inputs)[0] == {"fill.cu"}
    # The function had no contract, and so was not compiled.
    edit(bench, "app.contract", "BY = 3\n", "BY = 3\nkernel spare(y: write f32[1])\n  grid 1\n")
    assert "k.py" in link(bench, inputs)[0] and bench.run("spare") == 9


def test_flags_architectures_and_the_clock_are_not_served_from_the_cache(bench):
    bench.write("k.simt.cpp", "FERRULE_KERNEL() void k(Disjoint<float> y) { if (auto s = y.mine()) *s = VALUE; }")
    assert link(bench, "k.simt.cpp --arch sm_80 -DVALUE=1")[0]
    assert not link(bench, "k.simt.cpp --arch sm_80 -DVALUE=1 --strict")[0]
    assert link(bench, "k.simt.cpp --arch sm_80 -DVALUE=2")[0]
    both = link(bench, "k.simt.cpp --arch sm_80,sm_90 -DVALUE=2")
    assert both[0] and link(bench, "k.simt.cpp --arch sm_80,sm_90 -DVALUE=2 --no-cache") == both
    for _ in range(2):
        assert link(bench, "k.simt.cpp --arch sm_80 -DVALUE=sizeof(__TIME__)")[0]


def test_errors_come_in_the_order_of_the_inputs_each_time(bench):
    inputs = [
        bench.write("warns.simt.cpp", '#warning "careful"'),
        bench.write("bad.ll", "nonsense"),
        bench.write("bad.py", "print('before the error')\n1 / 0"),
        bench.ptx("bad.ptx", "nonsense"),
        "--arch sm_80",
    ]
    errors = bench.refuse(*inputs)
    assert re.fullmatch(r"before the error\nwarns.simt.cpp:.*\nbad.ll:.*\nbad.py:.*\nbad.ptx:.*\n", errors)
    assert bench.refuse(*inputs) == bench.refuse(*inputs, "--no-cache") == errors


@on_each_triton
def test_python_runs_again_when_anything_that_it_read_has_changed(bench, monkeypatch):
    """Two variants, so that some of the reading happens in workers."""
    source = """
        import os, sizes
        try:
            from extra import MORE
        except ImportError:
            MORE = 0
        VALUE = tl.constexpr(sizes.SIZE + MORE + int(os.environ.get("BONUS", 0)))
        @triton.constexpr_function
        def from_file():
            with open("number") as file:
                return int(file.read())
        @ferrule.contract("kernel fill(y: write f32[1])\\n  for N in 1, 2\\n  grid 1")
        @triton.jit
        def fill(y, N: tl.constexpr):
            tl.store(y, VALUE + from_file())
        """
    bench.write("fill.py", source, TRITON)
    bench.write("far/sizes.py", "SIZE = 1")
    bench.write("number", "10")
    monkeypatch.setenv("PYTHONPATH", str(bench.folder / "far"), os.pathsep)

    def relink():
        return bool(link(bench, "fill.py --arch sm_80")[0]), bench.run("fill")

    assert relink() == (True, 11)
    bench.write("unrelated.py", "")
    assert relink() == (False, 11)
    edit(bench, "far/sizes.py", "1", "2")
    assert relink() == (True, 12)
    bench.write("sizes.py", "SIZE = 3")
    assert relink() == (True, 13)
    edit(bench, "number", "10", "20")
    assert relink() == (True, 23)
    bench.write("extra/__init__.py", "MORE = 100")
    assert relink() == (True, 123)
    monkeypatch.setenv("BONUS", "1000")
    assert [relink(), relink()] == [(True, 1123), (False, 1123)]


@pytest.mark.parametrize(
    ("source", "is_cached"),
    [
        ("import math, os.path\nfrom functools import cache\nHERE = os.path.dirname(__file__)", True),
        ("if __name__ == '__main__':\n    import time", True),
        ("import torch\ndef launch(x: torch.Tensor):\n    return torch.empty_like(x)", True),
        ("import time", False),
        ("import os\nos.path.exists('marker')", False),
        ("from os import getpid as number", False),
        ("from helper import *\nos.cpu_count()", False),
        ("import helper\nhelper.os.cpu_count()", False),
        ("import counting", False),
        ("__import__('time').time()", False),
        ("open('log', 'a').write('ran')", False),
        ("open('/dev/urandom', 'rb').read(1)", False),
    ],
)
def test_python_is_cached_only_if_all_that_it_does_can_be_followed(bench, source, is_cached):
    bench.write("helper.py", "import os")
    bench.write("counting.py", "import random")
    arguments = bench.write("k.py", source)
    assert [bool(link(bench, arguments)[0]) for _ in range(2)] == [True, not is_cached]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="on one core there are no workers")
def test_a_worker_that_dies_costs_only_its_own_variant(bench):
    source = """
        import os
        @triton.constexpr_function
        def checked(number):
            return getattr(os, "_exit")(1) if number == 2 else number
        @ferrule.contract("kernel fill(y: write f32[1])\\n  for N in 1, 2, 3, 4\\n  grid 1")
        @triton.jit
        def fill(y, N: tl.constexpr):
            tl.store(y, checked(N))
        """
    errors = bench.refuse(bench.write("fill.py", source, TRITON), "--arch sm_80")
    assert "Triton crashed while it compiled 'fill' for sm_80" in errors and re.findall("N = .", errors) == ["N = 2"]


def test_an_upgraded_package_is_noticed(bench, monkeypatch):
    """`numba` stands for any library that a cached file may use."""
    (bench.folder / "site-packages").mkdir()
    bench.write("site-packages/numba.py", "print('old')")
    monkeypatch.setenv("PYTHONPATH", str(bench.folder / "site-packages"), os.pathsep)
    arguments = f"{bench.write('k.py', 'import numba')} --arch sm_80"
    link(bench, arguments)
    assert link(bench, arguments)[::2] == (set(), "old\nwarning: the inputs define no kernel\n")
    edit(bench, "site-packages/numba.py", "old", "new")
    assert link(bench, arguments)[2].startswith("new\n")


def test_an_interpreter_behind_a_script_always_runs(bench, monkeypatch):
    script = bench.folder / bench.write("python", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("FERRULE_PYTHON", str(script))
    arguments = bench.write("k.py", "import math")
    assert [link(bench, arguments)[0] for _ in range(2)] == [{"k.py"}] * 2


def test_python_runs_again_once_a_module_that_failed_to_import_is_mended(bench):
    source = "try:\n    from tuning import SIZE\nexcept ImportError:\n    SIZE = 0\nprint('size', SIZE)"
    bench.write("tuning.py", "raise ImportError")
    bench.shell(f"{sys.executable} -m compileall -q tuning.py")
    arguments = f"{bench.write('k.py', source)} --arch sm_80"
    assert link(bench, arguments)[2].startswith("size 0")
    bench.write("tuning.py", "SIZE = 2")
    assert link(bench, arguments)[2].startswith("size 2")


def test_a_file_in_shared_memory_is_followed_like_any_other(bench):
    with tempfile.NamedTemporaryFile(dir="/dev/shm", suffix=".npy") as file:
        source = f"import numpy\nprint('size', numpy.load({file.name!r}))"
        arguments = f"{bench.write('k.py', source)} --arch sm_80"
        for size in (1, 2):
            np.save(file.name, size)
            assert link(bench, arguments)[2].startswith(f"size {size}")
