"""`ferrule check` on programs in the four languages. Without a GPU only Warp can launch, on its CPU device, so the
others' programs leave out the last step of a launch."""

import json
from pathlib import Path

import pytest

PRODUCERS = Path(__file__).parents[3] / "build/producers"

WARP = """
    import warp as wp

    @wp.kernel
    def step(x: wp.array[wp.vec3], y: wp.array[float], scale: float):
        i = wp.tid()
        y[i] = wp.length(x[i + 1 + SLACK] - x[i]) * scale

    def run(n):
        x, y = wp.ones(n, dtype=wp.vec3), wp.zeros(n - 1)
        wp.launch(step, dim=x.shape[0] - 1, inputs=[x], outputs=[y, 2.0])

    if __name__ == "__main__":
        run(300), run(77)
"""
NUMBA_MLIR = """
    import contextlib, numpy as np
    from numba_cuda_mlir import cuda

    @cuda.jit
    def step(x, y):
        i = cuda.grid(1)
        if i < y.shape[0]:
            y[i] = x[i + SLACK, 1]

    def run(n):
        x, y = np.ones((n, 2), np.float32), np.ones(n, np.float32)
        with contextlib.suppress(Exception):
            step[(n + 63) // 64, 64](x, y)

    if __name__ == "__main__":
        run(300), run(77)
"""
TILELANG = """
    import tilelang, torch
    import tilelang.language as T

    @tilelang.jit(out_idx=[-1], target={"kind": "cuda", "arch": "sm_80"}, pass_configs={"tl.disable_safe_memory_legalize": True})
    def step(threads):
        n = T.dynamic("n")

        @T.prim_func
        def main(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
            with T.Kernel(T.ceildiv(n, threads), threads=threads) as block:
                i = block * threads + T.get_thread_binding()
                if i < n:
                    y[i] = x[i + SLACK]

        return main

    if __name__ == "__main__":
        kernel = step(64)
        kernel.torch_function = torch.empty_like
        kernel(torch.ones(300)), kernel(torch.ones(77))
"""
CUTE = """
    import contextlib, cutlass, numpy as np
    from cutlass import cute

    @cute.kernel
    def copy(x: cute.Tensor, y: cute.Tensor, scale: cutlass.Float32):
        i = cute.arch.block_idx()[0] * 64 + cute.arch.thread_idx()[0]
        if i < y.shape[0]:
            y[i] = x[i + SLACK] * scale

    @cute.jit
    def step(x: cute.Tensor, y: cute.Tensor, scale: cutlass.Float32, THREADS: cutlass.Constexpr):
        copy(x, y, scale).launch(grid=(cute.ceil_div(y.shape[0], THREADS), 1, 1), block=(THREADS, 1, 1))

    def tensors(n):
        return [cute.runtime.from_dlpack(np.ones(n, np.float32)).mark_layout_dynamic() for _ in range(2)]

    if __name__ == "__main__":
        compiled = cute.compile(step, *tensors(8), 1.0, 64, options="--gpu-arch sm_80")
        with contextlib.suppress(Exception):
            compiled(*tensors(300), 2.0)
        with contextlib.suppress(Exception):
            step(*tensors(77), 2.0, 64)
"""
PROGRAMS = {"warp": WARP, "numba-mlir": NUMBA_MLIR, "tilelang": TILELANG, "cute": CUTE}


def check(bench, producer, slack, flags=""):
    bench.write("main.py", PROGRAMS[producer].replace("SLACK", str(slack)))
    bench.ferrule(f"check --json report.json {flags} -- {PRODUCERS / producer}/bin/python main.py", slack)
    return json.loads((bench.folder / "report.json").read_text())


@pytest.mark.parametrize("producer", PROGRAMS)
def test_a_stray_read_is_found(bench, producer):
    (finding,) = check(bench, producer, 1)["findings"]
    assert finding["rule"] == "fault" and "'step' reads index" in finding["message"]
    assert finding["launched_at"]["file"].endswith("main.py")


@pytest.mark.parametrize("producer", PROGRAMS)
def test_a_right_kernel_gets_a_contract_that_links_with_its_source(bench, producer):
    report = check(bench, producer, 0, "--save contracts -o recorded.fer")
    (kernel,) = report["kernels"]
    assert (kernel["launches"], kernel["as_launched"]) == (2, "proved"), report
    assert "trusted" not in kernel["verdicts"].values()
    assert {finding["severity"] for finding in report["findings"]} <= {"note"}
    bench.link(f"main.py contracts/main.contract --python main.py={PRODUCERS / producer}/bin/python --strict")


def test_a_cute_class_gets_a_contract_under_its_own_name(bench):
    source = CUTE.replace("SLACK", "0").partition("    @cute.jit")[0]
    source += """
    class Step:
        @cute.jit
        def __call__(self, x: cute.Tensor, y: cute.Tensor):
            copy(x, y, 2.0).launch(grid=(cute.ceil_div(y.shape[0], 64), 1, 1), block=(64, 1, 1))

    if __name__ == "__main__":
        for n in (300, 77):
            with contextlib.suppress(Exception):
                Step()(*[cute.runtime.from_dlpack(np.ones(n, np.float32)).mark_layout_dynamic() for _ in range(2)])
    """
    bench.write("main.py", source)
    bench.ferrule(f"check --save contracts -- {PRODUCERS}/cute/bin/python main.py")
    saved = (bench.folder / "contracts/main.contract").read_text()
    assert saved.count("kernel Step(") == 1 and "self" not in saved
    bench.link(f"main.py contracts/main.contract --python main.py={PRODUCERS}/cute/bin/python --strict")


def test_a_launch_that_its_code_was_not_compiled_for_is_not_proved(bench):
    static = CUTE.replace("SLACK", "0").replace(".mark_layout_dynamic()", "").replace("tensors(8)", "tensors(400)")
    bench.write("main.py", static)
    bench.ferrule(f"check --json report.json -- {PRODUCERS}/cute/bin/python main.py")
    report = json.loads((bench.folder / "report.json").read_text())
    (finding,) = report["findings"]
    assert finding["rule"] == "not-checked" and "its code needs extent(x, 0) == 400" in finding["message"]
    assert [kernel["launches"] for kernel in report["kernels"]] == [1]


def outcomes(bench, producer, program):
    """By kernel: the message of its worst finding, or else the state of its launches."""
    bench.write("main.py", program)
    bench.ferrule(f"check --json report.json -- {PRODUCERS / producer}/bin/python main.py", 1)
    report = json.loads((bench.folder / "report.json").read_text())
    assert report["command_status"] == 0
    findings = {each["kernel"]: each["message"] for each in reversed(report["findings"]) if each["severity"] != "note"}
    return {each["name"]: each["as_launched"] for each in report["kernels"]} | findings


def assert_outcomes(found, **expected):
    assert found.keys() == expected.keys() and all(text in found[name] for name, text in expected.items()), found


WARP_COPIES = """
    import warp as wp

    def copy(name):
        def kernel(x: wp.array[float], y: wp.array[float], skip: wp.uint8):
            y[wp.tid()] = x[wp.tid() + int(skip) + SHIFT]

        kernel.__name__ = kernel.__qualname__ = name
        return wp.kernel(kernel, module="unique")

    def raw(offset, stride):
        return wp.array(ptr=y.ptr + offset, dtype=float, shape=(8,), strides=(stride,))

    SHIFT, x, y = 0, wp.ones(80), wp.zeros(80)
    wp.launch(copy("shifted"), 64, [x[:64], x[1:], 0])
    wp.launch(copy("interleaved"), 40, [x[::2], x[1::2], 0])
    wp.launch(copy("odd_address"), 8, [x, raw(2, 4), 0])
    wp.launch(copy("odd_stride"), 8, [x, raw(0, 6), 0])
    wp.launch(copy("wrapped"), 8, [x, y, 256])
    wp.launch(copy("capped"), 64, [x, y, 0], block_dim=32, max_blocks=1)
    command = wp.launch(copy("command"), 8, [x, y[:8], 0], record_cmd=True)
    command.set_dim(9), command.launch()

    stale, fresh = copy("stale"), copy("fresh")
    wp.launch(fresh, 8, [x[:8], y, 0])
    SHIFT = 1
    for kernel in (stale, fresh):
        kernel.module.mark_modified(), kernel.module.load("cpu", 1)
    wp.launch(fresh, 8, [x[:8], y, 0])
    SHIFT = 0
    wp.launch(stale, 8, [x[:8], y, 0])

    @wp.kernel
    def tiled(y: wp.array[float]):
        row, lane = wp.tid()
        y[row] = float(lane)

    wp.launch_tiled(tiled, dim=[4], inputs=[y], block_dim=64)
"""


def test_a_warp_launch_is_proved_only_as_it_was_made(bench):
    assert_outcomes(
        outcomes(bench, "warp", WARP_COPIES),
        shifted="'x' and 'y' overlap",
        interleaved="proved",
        odd_address="is not aligned",
        odd_stride="are not whole elements",
        wrapped="is 256, which does not fit u8",
        capped="max_blocks",
        command="writes index 8",
        fresh="reads index 8",
        stale="has changed since Warp compiled it",
        tiled="has a race",
    )


CUTE_FILLS = """
    import contextlib, ctypes, cutlass, numpy as np
    from unittest import mock
    from cutlass import cute

    @cute.kernel
    def fill(y: cute.Tensor, shift: cutlass.Int32):
        y[cute.arch.thread_idx()[0] + shift] = 1.0

    @cute.jit
    def stale(y: cute.Tensor):
        fill(y, SHIFT).launch(grid=(1, 1, 1), block=(64, 1, 1))

    @cute.jit
    def fresh(y: cute.Tensor):
        fill(y, SHIFT).launch(grid=(1, 1, 1), block=(64, 1, 1))

    @cute.jit
    def narrow(y: cute.Tensor):
        fill(y, 0).launch(grid=(1, 1, 1), block=(64, 1, 1))

    @cute.jit
    def bound(y: cute.Tensor):
        fill(y, 1).launch(grid=(1, 1, 1), block=(64, 1, 1))

    class Shifted:
        def __init__(self, shift):
            self.shift = shift

        @cute.jit
        def __call__(self, y: cute.Tensor):
            fill(y, self.shift).launch(grid=(1, 1, 1), block=(64, 1, 1))

    def tensor(element=np.float32):
        return cute.runtime.from_dlpack(np.ones(64, element)).mark_layout_dynamic()

    def call(function, *arguments):
        with contextlib.suppress(Exception):
            function(*arguments)

    SHIFT = 1
    stale, narrow, bound = (cute.compile(each, tensor(), options="--gpu-arch sm_80") for each in (stale, narrow, bound))
    SHIFT = 0
    call(stale, tensor()), call(fresh, tensor()), call(narrow, tensor(np.int8))
    SHIFT = 1
    call(fresh, tensor())
    for shift in (0, 1):
        call(cute.compile(Shifted(shift), tensor(), options="--gpu-arch sm_80"), tensor())

    bound._load_cuda_library, bound.capi_func = list, mock.Mock(restype=ctypes.c_int32)
    with mock.patch("cutlass.base_dsl.jit_executor.JitCompiledFunction._validate_engine"):
        call(bound.to(0), tensor())
"""


def test_a_cute_launch_is_proved_only_for_the_code_that_the_program_has(bench):
    assert_outcomes(
        outcomes(bench, "cute", CUTE_FILLS),
        stale="gives other code than the program's",
        fresh="writes index 64",
        narrow="is no cute.Tensor of f32",
        bound="writes index 64",
        Shifted="writes index 64",
    )


NUMBA_MLIR_FILLS = """
    import contextlib, numpy as np
    from unittest import mock
    from numba_cuda_mlir import cuda

    def fill(name, *signature):
        def kernel(y, start):
            y[cuda.grid(1) + start + SHIFT] = 1

        kernel.__name__ = name
        device = mock.Mock(**{"device.compute_capability": (8, 0)})
        with mock.patch("numba_cuda_mlir.numba_cuda.cudadrv.devices.get_context", lambda *_: device):
            return cuda.jit(*signature)(kernel)

    def call(launch, *arguments):
        with contextlib.suppress(Exception):
            launch(*arguments)

    SHIFT, y, signature = 0, np.ones(64, np.float32), "void(float32[::1], uint8)"
    call(fill("right", signature)[1, 64], y, 0)
    call(fill("stray", signature)[1, 64], y, 1)
    call(fill("wrapped", signature)[1, 32], y, -1)
    call(fill("strided", signature)[1, 32], y[::2], 0)
    call(fill("clustered")[2, 32, 0, 0, 2], y, 0)
    SHIFT = 1
    stale = fill("stale", signature)
    SHIFT = 0
    call(stale[1, 64], y, 0)
"""


def test_a_numba_mlir_launch_is_proved_only_for_the_code_that_the_program_has(bench):
    assert_outcomes(
        outcomes(bench, "numba-mlir", NUMBA_MLIR_FILLS),
        right="proved",
        stray="writes index 64",
        wrapped="does not fit u8",
        strided="needs 'y' to be contiguous",
        clustered="in clusters",
        stale="has changed since it was first compiled",
    )


TILELANG_FLAGS = """
    import tilelang, torch
    import tilelang.language as T

    TARGET = {"kind": "cuda", "arch": "sm_80"}
    PRELUDE = "#ifndef SHIFT\\n#define SHIFT 0\\n#endif\\n__device__ int shift() { return SHIFT; }\\n"
    CONFIGS = {"tl.disable_safe_memory_legalize": True, "tl.device_compile_flags": ["-DSHIFT=1"]}

    @tilelang.jit(target=TARGET, pass_configs=CONFIGS)
    def flagged():
        @T.prim_func
        def plain(y: T.Tensor((64,), "float32")):
            with T.Kernel(1, threads=64, prelude=PRELUDE):
                y[T.get_thread_binding() + T.call_extern("int32", "shift")] = 1

        return plain

    for kernel in (flagged(), tilelang.compile(flagged.get_tir(), target=TARGET)):
        kernel.torch_function = torch.empty_like
        kernel(torch.ones(64))
"""


def test_a_tilelang_kernel_is_checked_with_its_flags_or_warned_of(bench):
    assert_outcomes(outcomes(bench, "tilelang", TILELANG_FLAGS), flagged="writes index 64", plain="was not recorded")
