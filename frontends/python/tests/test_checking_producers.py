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


def test_a_launch_that_its_code_was_not_compiled_for_is_not_proved(bench):
    static = CUTE.replace("SLACK", "0").replace(".mark_layout_dynamic()", "").replace("tensors(8)", "tensors(400)")
    bench.write("main.py", static)
    bench.ferrule(f"check --json report.json -- {PRODUCERS}/cute/bin/python main.py")
    report = json.loads((bench.folder / "report.json").read_text())
    (finding,) = report["findings"]
    assert finding["rule"] == "not-checked" and "its code needs extent(x, 0) == 400" in finding["message"]
    assert [kernel["launches"] for kernel in report["kernels"]] == [1]
