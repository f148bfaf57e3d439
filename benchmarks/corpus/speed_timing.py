"""Times each kernel against nvcc's on a GPU, and compares their results. It needs no compiler."""

import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import ferrule

from . import CorpusError
from .speed_cases import Case, read_cases

ROUNDS = 15
LAUNCHES = 10
TYPES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
}


@dataclass(frozen=True)
class Timing:
    nvcc: float  # microseconds
    ferrule: float
    difference: float

    @property
    def ratio(self) -> float:
        return self.ferrule / self.nvcc


def random_array(case: Case, name: str, element: str, extents: list[str]) -> torch.Tensor:
    # The contract's expressions are Python's too, but for the division.
    shape = [eval(extent.replace("/", "//"), {}, case.values) for extent in extents]
    dtype = getattr(torch, TYPES[element])
    if dtype.is_floating_point:
        return (case.scale * torch.randn(shape, device="cuda")).to(dtype)
    if name in case.below:
        return torch.randint(case.below[name], shape, device="cuda", dtype=dtype)
    bits = torch.randint(1 << 32, shape, device="cuda").to(dtype)
    # Quantised blocks hold their scales as f16. Without this bit, each is finite.
    return bits & 0xBF if element == "u8" else bits


def prepare(case: Case, module: ferrule.Module) -> tuple[Callable[[], object], list[torch.Tensor]]:
    """A launch, and all the memory that it has. The same case gets the same data each time."""
    torch.manual_seed(0)
    arrays = {}
    for name, spelling in case.memory.items():
        element, *extents = re.findall(r"\w+", spelling)
        arrays[name] = random_array(case, name, element, extents)
    values = case.values | {name: array.data_ptr() for name, array in arrays.items()}
    functions: Any = module.describe()["functions"]
    arguments: dict[str, object] = {}
    for parameter in next(each for each in functions if each["name"] == case.name)["bodies"][0]["parameters"]:
        name = parameter["name"]
        if "extents" not in parameter:
            value = values[name]
            arguments[name] = tuple(values.get(part, part) for part in value) if isinstance(value, list) else value
        elif parameter["optional"] and name not in case.present:
            arguments[name] = None
        else:
            arguments[name] = arrays[name] = random_array(case, name, parameter["type"], parameter["extents"])
    kernel = module[case.name]
    # A kernel that takes only addresses has no array to tell the stream by.
    return lambda: kernel.on(stream=torch.cuda.current_stream())(**arguments), list(arrays.values())


def distance(first: torch.Tensor, second: torch.Tensor) -> float:
    """Relative for floats. For integers, the share of elements that differ."""
    if not first.dtype.is_floating_point:
        return float((first != second).float().mean())
    return float((first.double() - second.double()).norm() / first.double().norm())


def time_case(case: Case, folder: Path) -> Timing:
    stem = Path(case.file.partition(":")[2]).stem
    launches, memories = zip(
        *(prepare(case, ferrule.load(folder / f"{stem}.{side}.fer")) for side in ("nvcc", "ferrule")), strict=True
    )
    for launch in launches:
        launch()
    ferrule.synchronize()
    differences = list(map(distance, *memories))
    if not all(difference < 0.01 for difference in differences):
        raise CorpusError(f"the results of {case.name} differ from nvcc's by {differences}")

    graphs = [torch.cuda.CUDAGraph() for _ in launches]
    for graph, launch in zip(graphs, launches, strict=True):
        with torch.cuda.graph(graph):
            for _ in range(LAUNCHES):
                launch()
    samples: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for graph, times in zip(graphs, samples, strict=True):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times.append(1e3 * start.elapsed_time(end) / LAUNCHES)
    return Timing(statistics.median(samples[0]), statistics.median(samples[1]), max(differences))


def time_all(folder: Path, names: list[str]) -> None:
    if not torch.cuda.is_available():
        raise CorpusError(f"there is no GPU here; take {folder} to one, and use --only time")
    print(f"{torch.cuda.get_device_name()}\n\n| kernel | file | nvcc, µs | Ferrule, µs | ratio | results differ by |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for case in read_cases():
        if not names or case.name in names:
            timing = time_case(case, folder)
            ratios.append(timing.ratio)
            figures = f"{timing.nvcc:.1f} | {timing.ferrule:.1f} | {timing.ratio:.3f} | {timing.difference:.0e}"
            print(f"| {case.name} | {case.file} | {figures} |", flush=True)
    print(f"\n{len(ratios)} kernels: geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")
