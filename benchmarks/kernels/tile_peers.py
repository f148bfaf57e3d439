"""Prints, as JSON, the nanoseconds that the tile examples and their peers take, by turns. A peer comes first."""

import json
import sys
from collections.abc import Callable, Iterator

import torch
from torch.nn import functional
from triton_kernels import add

import ferrule

Launch = Callable[[], object]
Case = tuple[str, dict[str, Launch], torch.Tensor, float]
"""A name, the launches with ours last, what that one writes, and how far it may be from the first one's result."""

SAMPLE_MILLISECONDS = 200


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=dtype)


def by_warps(launch: Callable[[int], object]) -> dict[str, Launch]:
    return {f"Triton, {warps} warps": (lambda warps=warps: launch(warps)) for warps in (4, 8)}


def streaming(app: ferrule.Module) -> Iterator[Case]:
    """Each array has 1 GiB."""
    x, y, z = (normal(1 << 28, dtype=torch.float32) for _ in range(3))
    peers = by_warps(lambda warps: add[(len(x) // 1024,)](x, y, z, len(x), 1024, num_warps=warps))
    yield "add", {"PyTorch": lambda: torch.add(x, y, out=z), **peers, "tile": lambda: app.add(x, y, z)}, z, 0

    c, d = x.view(1 << 14, -1), z.view(1 << 14, -1)
    yield (
        "transpose",
        {"PyTorch": lambda: d.copy_(c.T), "a copy": lambda: d.copy_(c), "tile": lambda: app.transpose(c, d)},
        d,
        0,
    )


def products(app: ferrule.Module, size: int) -> Iterator[Case]:
    a, b, c = normal(size, size), normal(size, size), normal(size, size)
    yield f"GEMM {size}", {"cuBLAS": lambda: torch.mm(a, b, out=c), "tile": lambda: app.gemm(a, b, c)}, c, 5e-3
    launches = {
        "cuBLAS, then PyTorch": lambda: functional.gelu(torch.mm(a, b, out=c), approximate="tanh"),
        "tile": lambda: app.gemm_gelu(a, b, c),
    }
    yield f"GEMM {size} and GELU", launches, c, 5e-3


def nanoseconds(launch: Launch, count: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # The card takes a while to find the clock at which this kernel stays within its power limit.
    for _ in range(count // 2 + 1):
        launch()
    start.record()
    for _ in range(count):
        launch()
    end.record()
    end.synchronize()
    return 1e6 * start.elapsed_time(end) / count


def measure(case: Case, rounds: int) -> dict[str, list[float]]:
    name, launches, result, tolerance = case
    peer, *_, ours = launches.values()
    expected = peer().float().clone()
    result.fill_(torch.nan)
    ours()
    if not (error := ((result - expected).norm() / expected.norm()).item()) <= tolerance:
        sys.exit(f"{name} differs from its peer by {error}")
    counts = {who: int(1e6 * SAMPLE_MILLISECONDS / nanoseconds(launch, 3)) + 1 for who, launch in launches.items()}
    times = [[nanoseconds(launch, counts[who]) for who, launch in launches.items()] for _ in range(rounds)]
    return {f"{name}: {who}": list(samples) for who, samples in zip(launches, zip(*times, strict=True), strict=True)}


def main() -> None:
    app, rounds = ferrule.load("tile.fer"), int(sys.argv[1])
    groups = [streaming(app), products(app, 4096), products(app, 8192)]
    print(json.dumps([measure(case, rounds) for group in groups for case in group]))


if __name__ == "__main__":
    main()
