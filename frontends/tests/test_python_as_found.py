"""Triton and Numba from projects that know nothing of Ferrule."""

import os
import re
import sys

import numpy as np

import ferrule
from launches import assert_near, fenced, launch, load, on_each_architecture, output
from workbench import NUMBA, TRITON, elementwise, on_each_triton, random

TUNED = """
@triton.jit
def helper(x, MODE: tl.constexpr):
    return x * x if MODE == "square" else -x

@triton.autotune([triton.Config({"BLOCK": 64}, num_warps=2), triton.Config({"BLOCK": 512}, num_warps=8, num_stages=2)], ["n"])
@triton.heuristics({"HAS_BIAS": lambda arguments: arguments["bias"] is not None})
@triton.jit
def apply(x, bias, y, n, BLOCK: tl.constexpr, HAS_BIAS: tl.constexpr, MODE: tl.constexpr, GAIN: tl.constexpr,
          VIA: tl.constexpr, FLAG: tl.constexpr, NOTHING: tl.constexpr):
    tl.static_assert(FLAG is True and NOTHING is None)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = helper(tl.load(x + i, i < n), MODE).to(VIA).to(tl.float32) * GAIN
    if HAS_BIAS:
        value += tl.load(bias + i, i < n)
    tl.store(y + i, value + BLOCK, i < n)
"""
TUNED_CONTRACT = """
kernel apply(x: read f32[n], bias: read f32[n] optional, y: write f32[n], n: i32)
  for BLOCK in 64, 512
  when n <= BLOCK || BLOCK == 512
  const MODE = "square"
  const GAIN = -0.5
  const VIA = i32
  const FLAG = true
  const NOTHING = none
  grid ceil_div(n, BLOCK)
"""


@on_each_triton
def test_an_autotuned_kernel_takes_every_kind_of_constant(bench):
    app = load(bench, "sm_80", bench.write("k.py", TUNED, TRITON), bench.contract(TUNED_CONTRACT), strict=False)
    (function,) = app.describe()["functions"]
    assert [body["block"] for body in function["bodies"]] == [["64"]] * 2 + [["256"]] * 2
    for size, block in [(10, 64), (700, 512)]:
        for bias in (None, fenced(random(size))):
            launch(app.apply, x := fenced(3 * random(size)), bias, y := output([size]))
            np.testing.assert_allclose(y, -0.5 * np.trunc(x * x) + (0 if bias is None else bias) + block, 1e-6)


def test_a_draft_has_a_row_for_each_config(bench):
    draft = bench.ferrule(f"inspect {bench.write('k.py', TUNED, TRITON)}").stdout
    assert "for (BLOCK, NUM_WARPS, NUM_STAGES) in (64, 2, 3),\n    (512, 8, 2)" in draft
    assert "option num_warps = NUM_WARPS" in draft
    assert "helper" not in draft
    contract = draft
    for name, value in {"VIA": "i32", "FLAG": "true", "NOTHING": "none"}.items():
        contract = contract.replace(f"{name} = 128", f"{name} = {value}")
    bench.link("k.py", bench.contract(contract))
    assert bench.bodies()["apply"]["block"] == ["64"]


def test_a_heuristic_that_reads_a_size_asks_for_a_constant(bench):
    source = bench.write(
        "k.py",
        """
        @triton.heuristics({"EVEN": lambda arguments: arguments["n"] % 128 == 0})
        @triton.jit
        def apply(x, y, n, EVEN: tl.constexpr):
            i = tl.program_id(0) * 128 + tl.arange(0, 128)
            tl.store(y + i, 1.0 if EVEN else 2.0, None if EVEN else i < n)
        """,
        TRITON,
    )
    assert "needs a clause 'const EVEN = ...'" in bench.refuse(source, bench.contract(elementwise()))
    app = load(bench, "sm_80", source, bench.contract(elementwise() + "  const EVEN = n % 128 == 0"), strict=False)
    for size, expected in [(256, 1), (257, 2)]:
        launch(app.apply, fenced(random(size)), y := output([size]))
        assert (y == expected).all()


@on_each_triton
def test_alignment_divisibility_and_unit_strides_reach_the_specialiser(bench):
    source = bench.write(
        "k.py",
        """
        @triton.jit
        def apply(x, y, n, step):
            i = tl.program_id(0) * 512 + tl.arange(0, 512)
            tl.store(y + i, tl.load(x + i * step, i < n), i < n)
        """,
        TRITON,
    )
    contract = "kernel apply(x: read f32[n] strides [step] align 16, y: write f32[n] align 16, n: i32, step: i32)\n"
    for clause, loads_vectors in [("n % 16 == 0", False), ("step == 1", False), ("n % 16 == 0 && step == 1", True)]:
        bench.link(source, bench.contract(f"{contract}  requires {clause}\n  grid ceil_div(n, 512)"))
        assert bool(re.search(r"ld\.global\S*\.v4", bench.final_ptx())) == loads_vectors
    assert (bench.run("apply", x=(x := random(528))) == x).all()


DESCRIBED = """
@triton.jit
def on_the_host(x, y, TILE: tl.constexpr):
    at = [tl.program_id(0) * TILE, tl.program_id(1) * TILE]
    y.store(at, x.load(at) + 1)

@triton.jit
def on_the_device(x, y, rows, columns, TILE: tl.constexpr):
    on_the_host(tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [TILE, TILE]),
                tl.make_tensor_descriptor(y, [rows, columns], [columns, 1], [TILE, TILE]), TILE)
"""


@on_each_triton
@on_each_architecture
def test_tensor_descriptors(bench, architecture):
    arrays = "x: read f32[rows, columns] align 16, y: write f32[rows, columns] align 16"
    clauses = "  const TILE = 32\n  requires columns % 4 == 0\n  grid ceil_div(rows, TILE), ceil_div(columns, TILE)\n"
    contract = f"kernel on_the_device({arrays}, rows: i32, columns: i32)\n{clauses}"
    contract += (
        f'kernel on_the_host({arrays})\n{clauses}  option x_descriptor = "TILE, 32"\n  option y_descriptor = "32, 32"\n'
    )
    inputs = bench.write("k.py", DESCRIBED, TRITON), bench.contract(contract)
    app = load(bench, architecture, *inputs, strict=False)
    for kernel in (app.on_the_host, app.on_the_device):
        launch(kernel, x := fenced(random(70, 44)), y := output(x.shape))
        assert (y == x + 1).all()
    bench.link(*inputs, "--arch sm_90a")
    assert "descriptor(x, 128, 32, 32)" in bench.bodies()["on_the_host"]["contract"]


def test_numba_takes_types_constants_and_options(bench):
    source = bench.write(
        "k.py",
        """
        @cuda.jit
        def apply(x, y, GAIN):
            i = cuda.grid(1)
            if i < len(y):
                y[i] = math.exp(x[i]) * GAIN
        """,
        NUMBA,
    )
    contract = "kernel apply(x: read T[n], y: write T[n])\n  for (T, GAIN, FAST) in (f32, 2, true), (f64, 3, false)\n"
    contract += "  option fastmath = FAST\n  block 32\n  grid ceil_div(n, 32)\n"
    app = load(bench, "sm_80", source, bench.contract(contract), strict=False)
    for dtype, gain, tolerance in [(np.float32, 2, 1e-5), (np.float64, 3, 1e-14)]:
        launch(app.apply, x := fenced(random(40, dtype=dtype)), y := output([40], dtype))
        assert_near(y, np.exp(x) * gain, tolerance)
    assert "fastmath" in bench.refuse(source, bench.contract(contract.replace("option fastmath", "option fast")))


def write_package(bench):
    bench.write("engine/__init__.py", "")
    bench.write("engine/settings.py", "import triton.language as tl\nSHIFT = tl.constexpr(5)")
    bench.write(
        "engine/kernels.py",
        """
        from .settings import SHIFT

        @triton.jit
        def apply(x, y, n):
            i = tl.program_id(0) * 128 + tl.arange(0, 128)
            tl.store(y + i, tl.load(x + i, i < n) + SHIFT, i < n)
        """,
        TRITON,
    )


def test_a_module_of_a_package_is_an_input(bench, monkeypatch):
    write_package(bench)
    bench.link("py:engine.kernels", bench.contract(elementwise()), "--depfile app.d")
    x = random(5)
    assert (bench.run("apply", x=x) == x + 5).all()
    assert "settings.py" in (bench.folder / "app.d").read_text()
    assert "engine.colonels" in bench.refuse("py:engine.colonels")

    monkeypatch.syspath_prepend(bench.folder)
    for shift in (5, 61):
        bench.write("engine/settings.py", f"import triton.language as tl\nSHIFT = tl.constexpr({shift})")
        ferrule.link(["py:engine.kernels", bench.folder / "app.contract"]).apply(x, y := np.zeros_like(x))
        assert (y == x + shift).all()


def test_live_kernels_keep_their_closures(bench):
    bench.write(
        "factory.py",
        f"""
        import triton
        import triton.language as tl

        twice = ferrule.declare("device twice(x: f32) -> f32")

        def make(shift):
            @ferrule.contract("device twice(x: f32) -> f32")
            @cuda.jit(device=True)
            def twice(x):
                return numba.float32(2 * x + shift)
            return twice

        @ferrule.contract({elementwise()!r})
        @triton.jit
        def apply(x, y, n):
            i = tl.program_id(0) * 128 + tl.arange(0, 128)
            tl.store(y + i, twice(tl.load(x + i, i < n)), i < n)
        """,
        NUMBA,
    )
    bench.write(
        "main.py",
        """
        import numpy as np, factory, ferrule
        for shift in (1, 7):
            ferrule.link([factory.apply, factory.make(shift)]).apply(np.ones(1, np.float32), y := np.zeros(1, np.float32))
            print(*y)
        for wrong in ([factory.make(1), factory.make(2)], [factory.make], [factory.apply]):
            try:
                ferrule.link(wrong)
            except ferrule.LinkError as error:
                print(error)
        """,
    )
    printed = bench.shell(f"{sys.executable} main.py").stdout
    assert printed.split()[:2] == ["3.0", "9.0"]
    assert "two of the functions are called 'twice'" in printed and "no kernel or device function" in printed
    assert re.search("'twice'.*defin", printed)


def test_triton_variants_are_cached_one_by_one(bench):
    cache = bench.folder / "cache"

    def link(source, contract):
        inputs = f"{bench.write('k.py', source, TRITON)} {bench.contract(contract)}"
        bench.ferrule(f"link {inputs} --arch sm_80 -o app.fer", env=os.environ | {"FERRULE_CACHE": str(cache)})
        of_triton = [entry for entry in cache.glob("entries/*") if b'{"name"' in entry.read_bytes()]
        return len(of_triton), (bench.folder / "app.fer").read_bytes()

    entries, module = link(TUNED, TUNED_CONTRACT)
    assert entries == 4 and link(TUNED, TUNED_CONTRACT) == (4, module)
    assert link(TUNED, TUNED_CONTRACT.replace("in 64, 512", "in 64, 128, 512"))[0] == 6
    assert link(TUNED.replace("x * x", "x + x"), TUNED_CONTRACT)[0] == 10
