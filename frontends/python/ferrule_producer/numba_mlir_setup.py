"""Lets numba-cuda-mlir compile without a GPU, which it would ask for its compute capability."""

from types import SimpleNamespace
from typing import Any

from ferrule._import_hooks import when_imported
from ferrule_producer.model import Target


def detached(target: Target) -> Any:
    """A patch, which can be entered or started."""
    # It takes a while to import, and every Python input comes through this module.
    from unittest import mock

    context = SimpleNamespace(device=SimpleNamespace(compute_capability=divmod(target.architecture, 10)))
    return mock.patch("numba_cuda_mlir.numba_cuda.cudadrv.devices.get_context", lambda *_: context)


def install(target: Target) -> None:
    """For the kernels that a file compiles as it is imported."""
    when_imported("numba_cuda_mlir", lambda: detached(target).start())
