"""Lets numba-cuda-mlir compile without a GPU, which it would ask for its compute capability."""

import importlib
from types import SimpleNamespace

from ferrule._import_hooks import when_imported
from ferrule_producer.model import Target


def install(target: Target) -> None:
    def detach() -> None:
        context = SimpleNamespace(device=SimpleNamespace(compute_capability=divmod(target.architecture, 10)))
        devices = importlib.import_module("numba_cuda_mlir.numba_cuda.cudadrv.devices")
        vars(devices)["get_context"] = lambda *_: context

    when_imported("numba_cuda_mlir", detach)
