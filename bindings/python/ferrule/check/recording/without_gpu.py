"""Stands in for Triton's driver on a machine without a GPU, and runs its kernels on the CPU device.

A launch whose bounds are proved runs the PTX as Triton made it. Any other runs with guards, so that a fault cannot
damage the program, which then goes on to its other launches.
"""

import functools
import math
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner

import ferrule
from ferrule.check import linker
from ferrule.check.concrete import is_in_bounds
from ferrule.check.launches import Launch, size_of
from ferrule.check.recording.recorder import cpu_capability, recorder
from ferrule.check.recording.tracing import Given
from ferrule.check.units import GRID, Unit, for_any_launch, storages_of

CARDS = {80: ("NVIDIA A100", 108, 166_912), 90: ("NVIDIA H100", 132, 232_448)}
"""The name, the number of SMs and the shared memory of a block, which host code may ask for."""

MOST_PROOFS = 4096
"""After so many distinct launches, the rest are guarded without a try."""


class Driver:
    def __init__(self) -> None:
        self.capability = cpu_capability()
        self.name, self.sm_count, shared = CARDS[self.capability]
        properties = {"max_shared_mem": shared, "multiprocessor_count": self.sm_count, "warpSize": 32}
        self.utils = SimpleNamespace(get_device_properties=lambda _device: properties | {"max_num_regs": 65_536})

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, _device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return sys.modules["torch"].device("cpu")

    def get_benchmarker(self) -> Any:
        return lambda *_arguments, **_keywords: [0.0] * 3


def typical_config(configs: Sequence[Any]) -> Any:
    """The nearest to Triton's defaults, 4 warps and 3 stages, and then to tiles of 64."""

    def distance(config: Any) -> tuple[float, ...]:
        tiles = [size for size in config.kwargs.values() if type(size) is int and size > 0]
        from_64 = sum(abs(math.log2(size / 64)) for size in tiles)
        return abs(math.log2(config.num_warps / 4)), abs(config.num_stages - 3), from_64

    return min(configs, key=distance)


def take_over() -> Driver:
    """Times on the CPU say nothing about a GPU, so nothing is tuned, and Triton's cache hears of no winner."""
    prune = Autotuner.prune_configs
    Autotuner.prune_configs = lambda tuner, keywords: [typical_config(prune(tuner, keywords))]
    Autotuner.check_disk_cache = lambda _tuner, _key, _configs, benchmark: benchmark()
    CompiledKernel._init_handles = lambda _compiled: None
    CompiledKernel.n_regs, CompiledKernel.n_spills, CompiledKernel.n_max_threads = 32, 0, 1024
    return Driver()


def stand_by() -> None:
    """Takes over if Triton, when it first looks for a GPU, finds none."""
    module: Any = sys.modules["triton.runtime.driver"]
    create = module._create_driver

    def create_or_stand_in() -> Any:
        has_gpu = any(backend.driver.is_active() for backend in module.backends.values())
        return create() if has_gpu else take_over()

    module._create_driver = create_or_stand_in


def is_active() -> bool:
    return isinstance(triton.runtime.driver.active, Driver)


@functools.cache
def load(unit: Unit, is_guarded: bool) -> Any:
    with tempfile.TemporaryDirectory(prefix="ferrule-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", ferrule.TrustWarning)
        linker.link([unit], Path(folder, "app.fer"), is_guarded)
        module = ferrule.load(Path(folder, "app.fer"))
    return module[next(iter(module))].on(device="cpu")


@functools.cache
def needs_guards(launch: Launch) -> bool:
    assert recorder.recording is not None
    return not is_in_bounds(recorder.recording, launch)


def run(launch: Launch, given: Given) -> None:
    torch, values = sys.modules["torch"], given.values
    assert recorder.recording is not None

    def whole(name: str, element: Any) -> Any:
        tensor = values[name] if hasattr(values[name], "untyped_storage") else values[name].base
        return torch.empty(0, dtype=element or tensor.dtype, device="cpu").set_(tensor.untyped_storage())

    arguments: dict[str, object] = {each.name: values[each.name] for each in launch.scalars if not each.is_compiled_in}
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        for views in storages_of(launch):
            bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
            arguments[views[0].name] = whole(views[0].name, bits[size_of(views[0].type)])
            arguments |= {f"{view.name}$offset": view.offset for view in views if view.offset}
        for view in (each for each in launch.arrays if each.block_shape):
            start = view.offset // size_of(view.type)
            arguments[view.name] = whole(view.name, None).as_strided(view.shape, view.strides, start)
    arguments |= dict(zip(GRID, launch.shape[:3], strict=True))
    is_guarded = needs_guards.cache_info().currsize >= MOST_PROOFS or needs_guards(launch)
    try:
        load(for_any_launch(recorder.recording, launch), is_guarded)(**arguments)
    except ferrule.KernelFault as fault:
        if not is_guarded or "faulted" not in str(fault):
            raise
        recorder.tell("fault", launch.kernel, str(fault))
