"""Warp, the CuTe DSL, TileLang and numba-cuda-mlir, each under its own interpreter. `./dev producers` runs these."""

from pathlib import Path

import numpy as np
import pytest

import ferrule
from launches import assert_near, fenced, launch, output
from workbench import random

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "docs/examples/producers"
PRODUCERS = {"gravity": "warp", "row_norms": "cute", "matmul": "tilelang", "transpose": "numba-mlir"}


def python_of(producer):
    return ROOT / "build/producers" / producer / "bin/python"


def own(bench, producer, source):
    return bench.write("k.py", source, "import ferrule\n"), f"--python k.py={python_of(producer)}"


def load(bench, *inputs):
    bench.link(*inputs)
    return ferrule.load(bench.folder / "app.fer")


@pytest.fixture(scope="module")
def app():
    interpreters = {EXAMPLES / f"{name}.py": python_of(producer) for name, producer in PRODUCERS.items()}
    return ferrule.link(list(interpreters), python=interpreters, strict=True)


def test_the_examples_are_one_module_with_nothing_trusted(app):
    languages = {function["bodies"][0]["language"] for function in app.describe()["functions"]}
    assert languages == {"Warp", "CuTe DSL", "TileLang", "numba-cuda-mlir"}


def test_warp(app):
    positions, masses, velocities = (
        fenced(random(300, 3)),
        fenced(abs(random(300))),
        fenced(np.ones((300, 3), np.float32)),
    )
    launch(app.accelerate, positions, masses, 0.5, velocities)
    offsets = positions[None].astype(np.float64) - positions[:, None]
    pulls = offsets * (masses / ((offsets**2).sum(2) + 0.01) ** 1.5)[..., None]
    assert_near(velocities, 1 + 0.5 * pulls.sum(1), 1e-4)


def test_the_cute_dsl(app):
    launch(app.row_norms, x := fenced(random(13, 100)), y := output(13), 3.0)
    assert_near(y, 3 * np.linalg.norm(x, axis=1), 1e-5)


def test_tilelang(app):
    a, b = fenced(random(70, 104, dtype=np.float16)), fenced(random(104, 136, dtype=np.float16))
    launch(app.matmul, a, b, c := output((70, 136), np.float16))
    assert_near(c, a.astype(np.float64) @ b, 2e-3)


def test_numba_cuda_mlir(app):
    launch(app.transpose, x := fenced(random(21, 35), "padded"), y := output((35, 21)))
    np.testing.assert_array_equal(y, x.T)


@pytest.mark.filterwarnings("ignore::ferrule.TrustWarning")
def test_tilelangs_tensor_maps_are_made_at_the_launch(bench):
    source = EXAMPLES / "matmul.py"
    app = load(bench, f"{source} --python {source}={python_of('tilelang')} --arch sm_90a")
    assert "descriptor(a, " in app.matmul.__doc__
    assert b"/tvm_kernels" not in (bench.folder / "app.fer").read_bytes()
    test_tilelang(app)


WARP = """
    import warp as wp

    @ferrule.contract('''kernel shift(x: read f32[m, n] strides [down, across], y: write f32[m, n], by: i32)
      option dim = "m, n"
      requires by >= 0 && by < 100''')
    @wp.kernel
    def shift(x: wp.array2d[float], y: wp.array2d[float], by: int):
        row, column = wp.tid()
        y[row, column] = x[row, wp.min(column + by, x.shape[1] - 1)]

    @ferrule.contract('''kernel sums(x: read f32[m, 256], y: write f32[m])
      block 64
      option dim = "m, 64"''')
    @wp.kernel
    def sums(x: wp.array2d[float], y: wp.array[float]):
        row = wp.tid()
        wp.tile_store(y, wp.tile_sum(wp.tile_load(x[row], shape=256)), offset=row)
"""


@pytest.mark.filterwarnings("ignore::ferrule.TrustWarning")
def test_warp_has_strides_two_dimensions_and_tiles(bench):
    app = load(bench, *own(bench, "warp", WARP))
    launch(app.shift, x := fenced(random(9, 40), "transposed"), y := output((9, 40)), 3)
    np.testing.assert_array_equal(y, x[:, np.minimum(np.arange(40) + 3, 39)])
    launch(app.sums, x := fenced(random(5, 256)), y := output(5))
    assert_near(y, x.sum(1, dtype=np.float64), 1e-5)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("x.shape[1] - 1", "x.shape[1]", "error: 'shift' reads"),
        ("y[row, column] =", "y[row, 0] =", "race"),
        ("by: i32", "by: i64", "'shift' takes 'by' as i32"),
        ("y: write f32[m, n]", "y: write f64[m, n]", "'shift' takes 'y' as f32[?, ?]"),
        ('option dim = "m, n"', "", "give wp.launch's extents for 'shift'"),
        ("row, column = wp.tid()", "row, column = wp.nothing()", "k.py:9: error: Warp cannot compile 'shift'"),
    ],
)
def test_a_fault_in_a_warp_kernel_or_its_contract_is_named(bench, right, wrong, message):
    source = WARP[: WARP.rindex("    @ferrule")].replace(right, wrong)
    assert message in bench.refuse(*own(bench, "warp", source))


WARP_STRUCTS = """
    import warp as wp

    @wp.struct
    class Probe:
        place: wp.vec2
        weight: wp.float64

    @wp.struct
    class Frame:
        origin: wp.vec2
        scale: float

    @wp.struct
    class Survey:
        frame: Frame
        probes: wp.array[Probe]

    @ferrule.contract('''
    struct Pair { x: f32, y: f32 }
    struct Probe { place: f32[2], weight: f64 }
    kernel measure(s_frame_origin: Pair, s_frame_scale: f32, s_probes: read Probe[n], y: write f32[n])
      option dim = "n"''')
    @wp.kernel
    def measure(s: Survey, y: wp.array[float]):
        probe = s.probes[wp.tid()]
        y[wp.tid()] = wp.length(probe.place - s.frame.origin) * s.frame.scale + float(probe.weight)
"""


def test_the_fields_of_a_warp_struct_are_parameters_and_an_array_may_hold_structs(bench):
    app = load(bench, *own(bench, "warp", WARP_STRUCTS), "--strict")
    probes = np.array([((4, 6), 0.5), ((1, 3), 7)], [("place", "f4", 2), ("weight", "f8")])
    app.measure({"x": 1.0, "y": 2.0}, 3.0, probes, y := np.zeros(2, np.float32))
    assert y.tolist() == [15.5, 10]
    wrong = WARP_STRUCTS.replace("weight: f64", "weight: i64")
    assert "16 bytes, with f32 at 0, f32 at 4, f64 at 8" in bench.refuse(*own(bench, "warp", wrong))


CUTE = """
    import cutlass
    from cuda.bindings.driver import CUstream
    from cutlass import cute

    @cute.kernel
    def copy_kernel(x: cute.Tensor, y: cute.Tensor, count: cutlass.Int32):
        at = cute.arch.block_idx()[0] * 64 + cute.arch.thread_idx()[0]
        if at < count:
            y[None, at].store(x[None, at].load() * 2)

    @ferrule.contract('''kernel twice(x: read f32[n] align 16, y: write f32[n] align 16)
      const WIDTH = 4
      requires n % 4 == 0''')
    @cute.jit
    def twice(x: cute.Tensor, y: cute.Tensor, WIDTH: cutlass.Constexpr, stream: CUstream):
        xs, ys = cute.zipped_divide(x, (WIDTH,)), cute.zipped_divide(y, (WIDTH,))
        count = cute.size(xs, mode=[1])
        copy_kernel(xs, ys, count).launch(grid=((count + 63) // 64, 1, 1), block=(64, 1, 1), stream=stream)
"""


def test_what_cutes_host_code_computes_becomes_the_recipe(bench):
    app = load(bench, *own(bench, "cute", CUTE), "--strict")
    assert not list(bench.folder.glob("*.ptx"))
    assert "ld.global.nc.v4" in bench.final_ptx().replace("ld.global.v4", "ld.global.nc.v4")
    launch(app.twice, x := fenced(random(1000)), y := output(1000))
    np.testing.assert_array_equal(y, 2 * x)


def test_a_launch_is_refused_where_cutes_host_code_would_wrap(bench):
    source = """
        import cutlass
        from cutlass import cute

        @cute.kernel
        def store(y: cute.Tensor, narrowed: cutlass.Int32, widened: cutlass.Int64):
            y[0], y[1] = cutlass.Int64(narrowed), widened

        @ferrule.contract("kernel k(y: write i64[2], s: i32, u: u32)")
        @cute.jit
        def k(y: cute.Tensor, s: cutlass.Int32, u: cutlass.Uint32):
            store(y, cutlass.Int32(cutlass.Int8(s)), cutlass.Int64(cutlass.Int32(u))).launch(grid=(1, 1, 1), block=(1, 1, 1))
    """
    app = load(bench, *own(bench, "cute", source))
    app.k(y := np.zeros(2, np.int64), -7, 5)
    assert y.tolist() == [-7, 5]
    for numbers in [(300, 5), (7, 2**32 - 5)]:
        with pytest.raises(ferrule.ContractError, match="it requires"):
            app.k(y, *numbers)


CUTE_ARGUMENTS = """
    import operator
    import cutlass
    from cutlass import cute

    @cute.kernel
    def store(y: cute.Pointer, a: cutlass.Float32, b: cutlass.Float32, c: cutlass.Float32, op: cutlass.Constexpr):
        y[0], y[1], y[2] = a, b, op(c, c)

    @ferrule.contract('''kernel k(y: write f32[3], scale: f32, n: i32)
      const bias = 0.5
      option op = "operator.mul"''')
    @cute.jit
    def k(y: cute.Pointer, scale: cutlass.Float32, n: cutlass.Int32, bias: cutlass.Float32, op: cutlass.Constexpr):
        store(y, 2 - scale * 0.1, 1 / cutlass.Float32(n + 1), bias * 3, op).launch(grid=(1, 1, 1), block=(1, 1, 1))
"""


def test_cute_takes_pointers_python_values_and_floats_that_its_host_code_computes(bench):
    app = load(bench, *own(bench, "cute", CUTE_ARGUMENTS), "--strict")
    app.k(y := np.zeros(3, np.float32), 7.0, -4)
    assert y.tolist() == [2 - np.float32(7) * np.float32(0.1), np.float32(-1 / 3), 2.25]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("scale * 0.1", "scale * scale", "in a way that a launch cannot repeat"),
        ("operator.mul", "operator.nothing", "the option 'op' is Python, and raises AttributeError"),
        ('option op = "operator.mul"', "", "'op' is a constant of 'k'"),
    ],
)
def test_a_cute_argument_that_cannot_be_given_is_named(bench, right, wrong, message):
    assert message in bench.refuse(*own(bench, "cute", CUTE_ARGUMENTS.replace(right, wrong)))


CUTE_CLASS = """
    import cutlass
    from cutlass import cute

    @ferrule.contract('''kernel Fill(y: write f32[n], step: f32)
      const threads = 8
      option shape = "(threads, 1, 1)"''')
    class Fill:
        def __init__(self, threads, shape, start=5, **_):
            self.threads, self.shape, self.func = threads, shape, start

        @cute.kernel
        def kernel(self, y: cute.Tensor, step: cutlass.Float32):
            i = cute.arch.block_idx()[0] * self.threads + cute.arch.thread_idx()[0]
            if i < y.shape[0]:
                y[i] = self.func + step * i

        @cute.jit
        def __call__(self, y: cute.Tensor, step: cutlass.Float32):
            self.kernel(y, step).launch(grid=(cute.ceil_div(y.shape[0], self.threads), 1, 1), block=self.shape)

    from_one = Fill(4, (4, 1, 1), 1)
    ferrule.contract("kernel from_one(y: write f32[n], step: f32)")
"""


def test_a_cute_class_is_instantiated_from_the_contract_and_an_instance_taken_as_it_is(bench):
    app = load(bench, *own(bench, "cute", CUTE_CLASS), "--strict")
    for kernel, start in [(app.Fill, 5), (app.from_one, 1)]:
        kernel(y := np.zeros(19, np.float32), 2.0)
        assert y.tolist() == list(range(start, start + 38, 2))
    without = CUTE_CLASS.replace('option shape = "(threads, 1, 1)"', "")
    assert "'shape' is a constant of 'Fill'" in bench.refuse(*own(bench, "cute", without))


def test_cutes_shared_memory_is_proved(bench):
    source = """
        import cutlass
        from cutlass import cute

        @cute.kernel
        def mirror(y: cute.Tensor):
            lane = cute.arch.thread_idx()[0]
            staged = cutlass.memory.SmemAllocator().allocate_tensor(cutlass.Float32, cute.make_layout(32))
            staged[lane] = y[lane]
            cute.arch.sync_threads()
            y[lane] = staged[31 - lane]

        @ferrule.contract("kernel k(y: mut f32[32])")
        @cute.jit
        def k(y: cute.Tensor):
            mirror(y).launch(grid=(1, 1, 1), block=(32, 1, 1))
    """
    load(bench, *own(bench, "cute", source), "--strict").k(y := np.arange(32, dtype=np.float32))
    assert y.tolist() == list(range(31, -1, -1))


TILELANG = """
    import tilelang
    import tilelang.language as T

    @ferrule.contract("kernel k(y: write i32[n], count: i32)\\n  requires n >= 8 && count < 200")
    @tilelang.jit
    def k():
        n = T.dynamic("n")

        @T.prim_func
        def main(y: T.Tensor((n,), "int32"), count: T.int32):
            HEADER:
                with T.Kernel((count - 65) // 64 + 3, threads=1) as block:
                    y[block] = 1

        return main
"""


def test_tilelangs_host_code_rounds_down_and_must_launch_once(bench):
    app = load(bench, *own(bench, "tilelang", TILELANG.replace("HEADER", "if True")))
    app.k(y := np.zeros(8, np.int32), 40)
    assert y.sum() == 2
    for header in ("if count > 0", "for _ in T.serial(3)"):
        assert "in a loop or under a condition" in bench.refuse(
            *own(bench, "tilelang", TILELANG.replace("HEADER", header))
        )


def test_a_tilelang_function_under_autotune_takes_its_arguments_from_the_contract(bench):
    source = """
        import tilelang
        import tilelang.language as T

        @ferrule.contract("kernel k(y: write i32[64])\\n  const threads = 32")
        @tilelang.autotune(configs=[{"threads": 64}, {"threads": 32}])
        @tilelang.jit
        def k(threads=64):
            @T.prim_func
            def main(y: T.Tensor((64,), "int32")):
                with T.Kernel(64 // threads, threads=threads) as block:
                    y[block * threads + T.get_thread_binding()] = block

            return main
    """
    load(bench, *own(bench, "tilelang", source), "--strict").k(y := np.zeros(64, np.int32))
    assert y.tolist() == [0] * 32 + [1] * 32


def test_tilelangs_constant_sizes_come_from_the_contracts_arrays(bench):
    source = """
        import tilelang
        import tilelang.language as T

        @ferrule.contract('''kernel widths(x: read E[n], y: write E[n])
          for n in 8, 24
          const E = i16''')
        @tilelang.jit
        def widths(x, E):
            size = T.const("size")
            x: T.Tensor((size,), E)
            y = T.empty((size,), E)
            with T.Kernel(size, threads=1) as block:
                y[block] = x[block] + size * E.bits
            return y
    """
    app = load(bench, *own(bench, "tilelang", source), "--strict")
    for n in (8, 24):
        app.widths(np.ones(n, np.int16), y := np.zeros(n, np.int16))
        assert y.tolist() == [1 + 16 * n] * n
    unfixed = source.replace("for n in 8, 24", "")
    assert "T.const 'size', so extent(x, 0) must be a constant" in bench.refuse(*own(bench, "tilelang", unfixed))


def test_cute_host_code_that_launches_twice_is_refused(bench):
    again = CUTE.rstrip() + "\n" + CUTE.rstrip().splitlines()[-1]
    assert "its host code makes 2 launches, and not one" in bench.refuse(*own(bench, "cute", again))


def test_numba_cuda_mlir_exports_a_device_function_and_its_exceptions_are_faults(bench):
    source = """
        from numba_cuda_mlir import cuda

        @ferrule.contract("device cube(x: f32) -> f32")
        @cuda.jit(device=True)
        def cube(x):
            if x < 0:
                raise ValueError("negative")
            return x * x * x
    """
    caller = """
        #include <ferrule/simt.hpp>
        extern "C" FERRULE_DEVICE float cube(float x);
        FERRULE_KERNEL() void k(Disjoint<float> y) { if (auto slot = y.mine()) *slot = cube(*slot); }
    """
    bench.link(*own(bench, "numba-mlir", source), bench.write("k.simt.cpp", caller))
    assert bench.run("k", y=np.float32([1, 2, 3])).tolist() == [1, 8, 27]
    assert "trap" in bench.fault("k", device="cpu", y=np.float32([1, -2]))


def test_numba_cuda_mlir_takes_an_array_of_structs_and_no_grid_barrier(bench):
    source = """
        from numba_cuda_mlir import cuda

        @ferrule.contract('''
        struct Item { count: i16, price: f32, total: f32 }
        kernel k(items: mut Item[n])
          block 1
          grid n''')
        @cuda.jit
        def k(items):
            item = items[cuda.blockIdx.x]
            item.total = item.count * item.price
    """
    kind = np.dtype([("count", "i2"), ("price", "f4"), ("total", "f4")], align=True)
    load(bench, *own(bench, "numba-mlir", source), "--strict").k(items := np.array([(2, 1.5, 0), (3, 4, 0)], kind))
    assert items["total"].tolist() == [3, 12]
    waiting = source.replace("item.total =", "cuda.cg.this_grid().sync(); item.total =")
    assert "synchronises a grid" in bench.refuse(*own(bench, "numba-mlir", waiting))


def test_an_argument_that_numba_cuda_mlir_drops_is_refused(bench):
    source = """
        import re
        from numba_cuda_mlir import cuda, types

        # As it compiles with an older libNVVM.
        compile_ptx = cuda.compile_ptx
        cuda.compile_ptx = lambda *given, **options: (re.sub("st.param.b16.*", "", compile_ptx(*given, **options)[0]), None)
        widen = cuda.declare_device("widen", types.float32(types.float16), abi="c")

        @ferrule.contract("kernel k(x: read f16[1], y: write f32[1])")
        @cuda.jit
        def k(x, y):
            y[0] = widen(x[0])
    """
    assert "leaves an argument out of a call" in bench.refuse(*own(bench, "numba-mlir", source))


def test_they_conform(bench):
    names = ",".join(PRODUCERS.values())
    interpreters = " ".join(f"--python {name}={python_of(name)}" for name in PRODUCERS.values())
    for cells in (f"--caller {names} --callee cuda,numba-mlir", f"--caller host --callee {names}"):
        assert " 0 failed" in (printed := bench.ferrule(f"conform {cells} {interpreters}", timeout=1800).stdout)
        assert " 0 not installed" in printed
