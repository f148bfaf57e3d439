"""Times launches in CUDA graphs, by turns."""

import random
from collections.abc import Callable, Mapping

import torch

Launch = Callable[[], object]
Samples = dict[str, list[float]]

GRAPH_MILLISECONDS = 2
MOST_LAUNCHES = 40


def milliseconds(work: Launch) -> float:
    """The run before it brings the card to the clock that this work allows."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    work()
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def capture(launch: Launch) -> tuple[Launch, int]:
    """A graph of back-to-back launches, and their number."""
    launch()
    count = max(2, min(MOST_LAUNCHES, int(GRAPH_MILLISECONDS / milliseconds(launch))))
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        for _ in range(count):
            launch()
        graph.capture_end()
    return graph.replay, count


def time_by_turns(launches: Mapping[str, Launch], rounds: int) -> Samples:
    """Nanoseconds. Each round has another order, since one kernel's heat slows the next."""
    graphs = {name: capture(launch) for name, launch in launches.items()}
    samples: Samples = {name: [] for name in launches}
    for _ in range(rounds):
        for name in random.sample(list(graphs), len(graphs)):
            replay, count = graphs[name]
            samples[name].append(1e6 * milliseconds(replay) / count)
    return samples
