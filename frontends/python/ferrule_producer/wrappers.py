"""Looks through the decorators on a function, without importing the packages that they come from."""

import inspect
from collections.abc import Iterator
from typing import Any

from ferrule._declarations import cute_call_method, is_cute_jit, wrapped_function

KERNEL_CLASSES = {
    ("triton", "KernelInterface"): "triton",
    ("numba", "CUDADispatcher"): "numba",
    ("numba_cuda", "CUDADispatcher"): "numba",
    ("numba_cuda_mlir", "MLIRDispatcher"): "numba_mlir",
    ("warp", "Kernel"): "warp",
    ("tilelang", "JITImpl"): "tilelang",
    ("tilelang", "AutoTuneImpl"): "tilelang",
}
"""By package and name. Each producer is the module of that name with `_producer` appended."""


def producer_of(value: object) -> str | None:
    """Tells by the class's name, so that a package that the file does not use is never imported."""
    if is_cute_jit(value) or cute_call_method(value):
        return "cute"
    found = (
        KERNEL_CLASSES.get((str(kind.__module__).partition(".")[0], kind.__name__)) for kind in type(value).__mro__
    )
    return next(filter(None, found), None)


def functions_in(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.items() if producer_of(value)}


def layers(value: Any) -> Iterator[Any]:
    """From the outermost decorator to the innermost."""
    while not inspect.isfunction(value):
        yield value
        value = wrapped_function(value)


def jit_function(value: Any) -> Any:
    return list(layers(value))[-1]


def is_gluon(value: Any) -> bool:
    kernel = jit_function(value)
    return hasattr(kernel, "is_gluon") and bool(kernel.is_gluon())


def python_function(value: Any) -> Any:
    while not inspect.isfunction(value):
        value = wrapped_function(value)
    return inspect.unwrap(value) if producer_of(value) else value


def name_of(value: Any) -> str:
    if cute_call_method(value):
        return str((value if inspect.isclass(value) else type(value)).__name__)
    return str(python_function(value).__name__)


def triton_layers(value: Any) -> Iterator[Any]:
    return layers(value) if producer_of(value) == "triton" else iter(())


def configs(value: Any) -> list[dict[str, object]]:
    """Those of `@triton.autotune`, each with its constants and options."""
    return [config.all_kwargs() for layer in triton_layers(value) for config in getattr(layer, "configs", ())]


def heuristics(value: Any) -> dict[str, Any]:
    return {name: rule for layer in triton_layers(value) for name, rule in getattr(layer, "values", {}).items()}
