"""A linked Triton or Numba function does what it would under its own launcher, or is refused."""

import os

import numpy as np
import pytest

import ferrule
from launches import fenced, launch, load, output
from workbench import NUMBA, TRITON, on_each_triton

KEPT = """
from triton.tools.tensor_descriptor import TensorDescriptor

@triton.jit
def annotated(y, wide: tl.int64, one: tl.int64, narrow: tl.int32, STATED: tl.int64, bits: "*i32", nothing: "*i32"):
    tl.store(y, wide * wide)
    tl.store(y + 1, one << 40)
    tl.store(y + 2, narrow * narrow)
    tl.store(y + 3, -STATED // 2)
    tl.store(y + 4, tl.load(bits))
    tl.store(y + 5, nothing is None)

@triton.autotune([triton.Config({"tuned": -7}, num_warps=1)], [])
@triton.heuristics({"ruled": lambda arguments: arguments["tuned"] - 2})
@triton.jit
def supplied(y, tuned, ruled, side=100000, tenth=0.1, flag=True):
    tl.store(y, tuned // 2)
    tl.store(y + 1, ruled // 2)
    tl.store(y + 2, side * side)
    tl.store(y + 3, tenth.to(tl.float64))
    tl.store(y + 4, flag.to(tl.int32))

@triton.jit
def promoted(y, byte, half, single: tl.float64, whole: float):
    tl.store(y, byte * byte)
    tl.store(y + 1, half * half)
    tl.store(y + 2, single * single)
    tl.store(y + 3, whole)

@triton.jit
def exact(y, half):
    tl.store(y, half.to(tl.int16, bitcast=True))

@triton.autotune([triton.Config({"enable_fp_fusion": False}, num_warps=w) for w in (2, 4)], [], reset_to_zero=["y"])
@triton.jit
def unfused(x, y):
    tl.store(y, tl.load(x) * tl.load(x) - tl.load(x + 1))

def whole_rows(configs, arguments, **keywords):
    return [config for config in configs if config.kwargs["BLOCK"] >= keywords["N"]]

@triton.autotune([triton.Config({"BLOCK": b}) for b in (16, 64)], [], prune_configs_by={"early_config_prune": whole_rows})
@triton.heuristics({"IS_NUMBER": lambda arguments: isinstance(arguments["n"], int)})
@triton.jit
def pruned(y, n, N: tl.constexpr, BLOCK: tl.constexpr, IS_NUMBER: tl.constexpr):
    tl.store(y + tl.arange(0, BLOCK), n if IS_NUMBER else 0, tl.arange(0, BLOCK) < N)

def set_shape(arguments):
    if isinstance(arguments["x"], TensorDescriptor):
        arguments["x"].block_shape = [triton.cdiv(arguments["ROWS"], 1), 32]

@triton.autotune([triton.Config({"ROWS": 8}, pre_hook=set_shape)], [])
@triton.jit
def described(x, y, ROWS: tl.constexpr):
    tl.store(y, tl.sum(x.load([0, 0])))

@triton.jit(debug=True)
def checked(y, n):
    tl.device_assert(n > 0, "n is positive")
    tl.store(y, n * n)

@triton.jit
def unchecked(y, n):
    tl.device_assert(n > 0, "n is positive")
    tl.store(y, n)
"""
DESCRIBED = (
    'kernel described(x: read f32[8, 32] align 16, y: write f32[1])\n  grid 1\n  option x_descriptor = "8, 32"\n'
)
UNCHECKED = "kernel unchecked(y: write i32[1], n: i32)\n  grid 1\n"
KEPT_CONTRACTS = f"""
kernel annotated(y: write i64[6], wide: i32, one: i32, narrow: i64, bits: read f32[1], nothing: read i32[1] optional)
  when one == 1 && !present(nothing)
  const STATED = 7
  grid 1
kernel supplied(y: write f64[5])
  grid 1
kernel promoted(y: write f64[4], byte: u8, half: f16, single: f32, whole: i64)
  grid 1
kernel exact(y: write i32[1], half: f16)
  grid 1
kernel unfused(x: read f32[2], y: write f32[1])
  block 32
  grid 1
kernel pruned(y: write i32[40], n: i32)
  const N = 40
  grid 1
kernel checked(y: write i32[1], n: i32)
  grid 1
{DESCRIBED}{UNCHECKED}"""


def result(kernel, size, dtype, *arguments):
    launch(kernel, y := output([size], dtype), *arguments)
    return y.tolist()


def assert_faults(kernel, message, *arguments):
    """On the CPU device, since a failed assertion ends a GPU's context."""
    with pytest.raises(ferrule.KernelFault, match=message):
        kernel.on(device="cpu")(np.zeros(1, np.int32), *arguments)


@on_each_triton
def test_tritons_meaning_is_kept(bench):
    app = load(bench, "sm_80", bench.write("k.py", KEPT, TRITON), bench.contract(KEPT_CONTRACTS), strict=False)
    one = fenced(np.ones(1, np.float32))
    wrapped = 10**10 % 2**32
    expected = [10**10, 1 << 40, wrapped, -3, 0x3F800000, 0]
    assert result(app.annotated, 6, np.int64, 100_000, 1, 100_000, one, None) == expected
    with pytest.raises(ferrule.ContractError, match="'narrow' must fit i32"):
        result(app.annotated, 6, np.int64, 0, 1, 1 << 31, one, None)
    assert result(app.supplied, 5, np.float64) == [-3, -4, wrapped, float(np.float32(0.1)), 1]
    assert result(app.promoted, 4, np.float64, 200, 1024.0, 4097.0, 2**24 + 1) == [40000, 2**20, 4097**2, 2**24]
    assert result(app.exact, 1, np.int32, 1.0) == [0x3C00]
    # The square is 1 + 2^-11 + 2^-24, and only a fused operation would see the last term.
    launch(app.unfused, fenced(np.float32([1 + 2**-12, 1 + 2**-11])), y := output([1]))
    assert y[0] == 0
    assert result(app.pruned, 40, np.int32, 5) == [5] * 40
    launch(app.described, fenced(np.ones((8, 32), np.float32)), y)
    assert y[0] == 256
    assert (result(app.checked, 1, np.int32, 3), result(app.unchecked, 1, np.int32, -3)) == ([9], [-3])
    assert_faults(app.checked, "n is positive", -3)
    assert_faults(app.checked, "overflow", 100_000)


def test_triton_debug_and_an_overriding_ir_reach_the_code(bench):
    source = bench.write("k.py", KEPT, TRITON)
    bench.ferrule(f"link {source} {bench.contract(UNCHECKED)} -o app.fer", env=os.environ | {"TRITON_DEBUG": "1"})
    assert_faults(ferrule.load(bench.folder / "app.fer").unchecked, "n is positive", -3)
    tuned = 'unchecked = triton.autotune([triton.Config({}, ir_override="k.ttir")], [])(unchecked)'
    bench.write("k.py", KEPT + tuned, TRITON)
    for value in (5, 6):
        body = f"%v = arith.constant {value} : i32\ntt.store %y, %v : !tt.ptr<i32>\ntt.return"
        bench.write("k.ttir", f"module {{ tt.func public @unchecked(%y: !tt.ptr<i32>, %n: i32) {{\n{body}\n}} }}")
        assert result(load(bench, "sm_80", source, "app.contract").unchecked, 1, np.int32, 1) == [value]


HELPERS = """
import numpy
WORKSPACE = numpy.ones(4)
def clear(arguments, reset_only=False):
    try:
        arguments["y"].zero_()
    except Exception:
        pass
def tuned(*configs, **keywords):
    return triton.autotune([triton.Config(values, **options) for values, options in configs], [], **keywords)
def hooked(kernel):
    kernel.add_pre_run_hook(print)
    return kernel
class Doubling(triton.runtime.KernelInterface):
    def __init__(self, fn):
        self.fn = fn
def by_size(configs, arguments):
    return [config for config in configs if config.kwargs["B"] >= arguments["n"]]
"""
TWO = '({"B": 1}, {}), ({"B": 2}, {})'
REFUSED = [
    ('@tuned(({}, {"pre_hook": clear}))', "n", "has a pre_hook in its config"),
    ('@tuned(({}, {"pre_hook": lambda arguments: WORKSPACE.fill(0)}))', "n", "has a pre_hook in its config"),
    ('@tuned(({}, {"num_warps": 8, "pre_hook": clear}))', "n", "has a pre_hook in its config"),
    (f"@tuned({TWO}, pre_hook=clear)", "n", "has a pre_hook on @autotune"),
    ("@hooked", "n", "has a hook from add_pre_run_hook"),
    ("@Doubling", "n", "has the decorator Doubling"),
    (f'@tuned({TWO}, prune_configs_by={{"early_config_prune": by_size}})', "n", "needs a clause 'const B = ...'"),
    ('@triton.heuristics({"B": lambda arguments: hasattr(arguments["y"], "stride")})', "n", "needs a clause 'const B"),
    ('@triton.heuristics({"B": lambda arguments: arguments["n"] == 4})', "n", "needs a clause 'const B"),
    ('@tuned(({"launch_cooperative_grid": True}, {}))', "n", "with Triton's launch_cooperative_grid"),
    ("", 'n: "*fp32"', "annotates 'n' as pointer<fp32>, but its contract gives it as i32"),
]


@on_each_triton
def test_what_a_module_cannot_do_for_triton_is_refused(bench):
    source, contracts = KEPT + HELPERS, DESCRIBED.replace('8, 32"', '4, 32"')
    for number, (decorator, parameter, _) in enumerate(REFUSED):
        source += f"{decorator}\n@triton.jit\ndef k{number}(y, {parameter}, B: tl.constexpr = 0):\n    tl.store(y, n)\n"
        contracts += f"kernel k{number}(y: write i32[1], n: i32)\n  block 128\n  grid 1\n"
    errors = bench.refuse(bench.write("k.py", source, TRITON), bench.contract(contracts)).splitlines()
    for number, (_, _, message) in enumerate(REFUSED):
        assert any(f"'k{number}'" in line and message in line for line in errors), errors
    assert any("the block shape [8, 32], but 'x_descriptor' says [4, 32]" in line for line in errors)


def test_numbas_meaning_is_kept(bench):
    source = """
        @cuda.jit(device=True)
        def positive(n):
            if n < 0:
                raise ValueError("negative")
            return n

        @cuda.jit(debug=True, opt=False)
        def checked(y, n):
            assert n != 7
            y[0] = 100 // positive(n)

        @cuda.jit(device=True, debug=True, opt=False)
        def share(n):
            return 100 // n

        foreign = ferrule.declare("device share(n: i32) -> i32")

        @cuda.jit
        def calls(y, n):
            y[0] = foreign(n)

        @cuda.jit("void(float64[:], float32)")
        def typed(y, TENTH):
            y[0] = TENTH

        @cuda.jit(extensions=[object()])
        def extended(y, n):
            pass
        """
    shape = "  block 1\n  grid 1\n"
    contracts = "".join(f"kernel {name}(y: write i32[1], n: i32)\n{shape}" for name in ("checked", "calls"))
    contracts += f"kernel typed(y: write f64[1])\n  const TENTH = 0.1\n{shape}device share(n: i32) -> i32\n"
    app = load(bench, "sm_80", bench.write("k.py", source, NUMBA), bench.contract(contracts), strict=False)
    assert result(app.checked, 1, np.int32, 3) == result(app.calls, 1, np.int32, 3) == [33]
    for n in (7, 0, -1):
        assert_faults(app.checked, "checked raises no exception", n)
    assert_faults(app.calls, "share raises no exception", 0)
    assert result(app.typed, 1, np.float64) == [float(np.float32(0.1))]
    assert "has extensions" in bench.refuse("k.py", bench.contract("kernel extended(y: write i32[1], n: i32)"))
