"""Prints, as JSON, the nanoseconds that a launch from Python takes: Ferrule's, and its peers' by turns."""

import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np
import torch
import triton
import triton.language as tl

import ferrule

ELEMENTS, BATCH, BATCHES = 256, 500, 20


@triton.jit
def triton_add(x, y, total, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)


def time_launches(launch: Callable[[], object], batches: int = BATCHES) -> float:
    start = time.perf_counter_ns()
    for _ in range(batches):
        for _ in range(BATCH):
            launch()
        torch.cuda.synchronize()
    return (time.perf_counter_ns() - start) / (batches * BATCH)


def resident_kilobytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() // 1024


def main() -> None:
    app = ferrule.load("add.fer")
    raw = cupy.RawModule(path="add.cubin").get_function("add")
    x, y, total = (torch.randn(ELEMENTS, device="cuda") for _ in range(3))
    a, b, c = map(cupy.from_dlpack, (x, y, total))
    n = np.int32(ELEMENTS)
    add_into = app.add.torch_op("benchmark::add_into")
    add = app.add.functional().torch_op("benchmark::add")
    add_unzeroed = app.add.functional(zeroed=False).torch_op("benchmark::add_unzeroed")
    launches: dict[str, Callable[[], object]] = {
        "Python, PyTorch tensors": lambda: app.add(x, y, total),
        "Python, CuPy arrays": lambda: app.add(a, b, c),
        "CuPy's RawKernel": lambda: raw((1,), (256,), (a, b, c, n)),
        "an operator that mutates": lambda: add_into(x, y, total),
        "torch.add(out=)": lambda: torch.add(x, y, out=total),
        "a functional operator": lambda: add(x, y),
        "the same, not zeroed": lambda: add_unzeroed(x, y),
        "torch.add": lambda: torch.add(x, y),
        "Triton": lambda: triton_add[(1,)](x, y, total, ELEMENTS, BLOCK=256),
    }
    for launch in launches.values():
        total.zero_()
        time_launches(launch, 2)
        result = launch()
        torch.testing.assert_close(result if isinstance(result, torch.Tensor) else total, x + y)
    rounds = [[time_launches(launch) for launch in launches.values()] for _ in range(int(sys.argv[1]))]
    before = resident_kilobytes()
    time_launches(launches["Python, PyTorch tensors"], 1_000_000 // BATCH)
    times = dict(zip(launches, zip(*rounds, strict=True), strict=True))
    print(json.dumps({"times": times, "growth_KB": resident_kilobytes() - before}))


if __name__ == "__main__":
    main()
