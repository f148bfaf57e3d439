"""Prints, as JSON, the nanoseconds that each kernel takes without guards and then with them, by turns."""

import json
import sys
import warnings
from collections.abc import Iterator
from functools import partial

import torch
from tile_peers import Launch, nanoseconds, normal

import ferrule

Case = tuple[str, str, tuple[torch.Tensor, ...], torch.Tensor]
"""A name, the kernel, its arguments, and the one that it writes."""

LAUNCHES_PER_GRAPH = 10
SAMPLE_MILLISECONDS = 60


def integers(end: int, *shape: int) -> torch.Tensor:
    return torch.randint(end, shape, device="cuda", dtype=torch.int32)


def dense() -> Iterator[Case]:
    x, y, z = (normal(16384, 4096, dtype=torch.float32) for _ in range(3))
    yield "add", "add", (x.view(-1), y.view(-1), z.view(-1)), z
    yield "softmax", "softmax", (x, y), y
    a, b, c = (normal(4096, 4096) for _ in range(3))
    yield "matmul", "matmul", (a, b, c), c
    yield "grouped matmul", "grouped_matmul", (a, b, c), c


def gathers() -> Iterator[Case]:
    y = normal(1 << 25, dtype=torch.float32)
    for name, rows in (("gather from 256 MiB", 1 << 26), ("gather from 64 KiB", 1 << 14)):
        yield name, "gather", (normal(rows, dtype=torch.float32), integers(rows, len(y)), y), y
    table, rows_out = normal(1 << 17, 1024, dtype=torch.float32), y.view(-1, 1024)
    yield "gather of rows", "gather_rows", (table, integers(len(table), len(rows_out)), rows_out), rows_out
    rows = 1 << 19
    offsets = torch.cat([integers(1, 1), integers(128, rows).cumsum(0, dtype=torch.int32)])
    count, x, sums = int(offsets[-1]), normal(rows, dtype=torch.float32), y[:rows]
    yield "SpMV", "spmv", (offsets, integers(rows, count), normal(count, dtype=torch.float32), x, sums), sums


def paged_attention() -> Iterator[Case]:
    batch, heads, max_pages = 64, 16, 64
    keys, values = (normal(batch * max_pages, heads, 32, 128) for _ in range(2))
    pages = torch.randperm(len(keys), device="cuda", dtype=torch.int32).view(batch, max_pages)
    q, out = normal(batch, heads, 128), normal(batch, heads, 128)
    yield "paged attention", "paged_attention", (q, keys, values, pages, integers(1024, batch) + 1024, out), out


def mixture_of_experts(tokens: int) -> Iterator[Case]:
    """Each token goes to two of eight experts, and each expert's rows are padded to whole tiles."""
    choices = integers(8, 2 * tokens)
    groups = [torch.where(choices == expert)[0].int() for expert in range(8)]
    tiles = [torch.nn.functional.pad(group, (0, -len(group) % 128), value=2 * tokens).view(-1, 128) for group in groups]
    experts = torch.cat([torch.full_like(part[:, 0], expert) for expert, part in enumerate(tiles)])
    c = normal(2 * tokens, 4096)
    arguments = normal(tokens, 4096), normal(8, 4096, 4096), c, torch.cat(tiles), experts
    yield f"MoE matmul, {tokens} tokens", "moe_matmul", arguments, c


def capture(launch: Launch) -> Launch:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(LAUNCHES_PER_GRAPH):
            launch()
    return graph.replay


def measure(case: Case, modules: dict[str, ferrule.Module], rounds: int) -> dict[str, list[float]]:
    name, kernel, arguments, output = case
    launches = {who: partial(module[kernel], *arguments) for who, module in modules.items()}
    results = []
    for launch in launches.values():
        output.fill_(torch.nan)
        launch()
        ferrule.synchronize()
        results.append(output.clone())
    if not torch.allclose(*results, rtol=1e-2, atol=1e-4):
        sys.exit(f"{name} gives another result with guards")
    graphs = [capture(launch) for launch in launches.values()]
    count = int(1e6 * SAMPLE_MILLISECONDS / nanoseconds(graphs[0], 3)) + 1
    times = [[nanoseconds(graph, count) / LAUNCHES_PER_GRAPH for graph in graphs] for _ in range(rounds)]
    return {f"{name}: {who}": list(samples) for who, samples in zip(launches, zip(*times, strict=True), strict=True)}


def main() -> None:
    warnings.simplefilter("ignore", ferrule.TrustWarning)
    modules = {"--no-guard": ferrule.load("unguarded.fer"), "default": ferrule.load("guarded.fer")}
    groups = [dense(), gathers(), paged_attention(), mixture_of_experts(4096), mixture_of_experts(64)]
    print(json.dumps([measure(case, modules, int(sys.argv[1])) for group in groups for case in group]))


if __name__ == "__main__":
    main()
