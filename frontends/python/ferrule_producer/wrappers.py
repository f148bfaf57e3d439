"""Looks through the decorators on a function, without importing the packages that they come from."""

import inspect
from collections.abc import Iterator
from typing import Any


def producer_of(value: object) -> str | None:
    """Tells by the class's name, so that a package that the file does not use is never imported."""
    for kind in type(value).__mro__:
        if kind.__module__.startswith("triton.") and kind.__name__ == "KernelInterface":
            return "triton"
        if "numba" in kind.__module__ and kind.__name__ == "CUDADispatcher":
            return "numba"
    return None


def functions_in(namespace: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in namespace.items() if producer_of(value)}


def layers(value: Any) -> Iterator[Any]:
    """From the outermost decorator to the innermost."""
    while not inspect.isfunction(value):
        yield value
        value = value.py_func if hasattr(value, "py_func") else value.fn


def jit_function(value: Any) -> Any:
    return list(layers(value))[-1]


def is_gluon(value: Any) -> bool:
    kernel = jit_function(value)
    return hasattr(kernel, "is_gluon") and bool(kernel.is_gluon())


def python_function(value: Any) -> Any:
    if inspect.isfunction(value):
        return value
    inner = jit_function(value)
    return inner.py_func if hasattr(inner, "py_func") else inner.fn


def configs(value: Any) -> list[dict[str, object]]:
    """Those of `@triton.autotune`, each with its constants and options."""
    return [config.all_kwargs() for layer in layers(value) for config in getattr(layer, "configs", ())]


def heuristics(value: Any) -> dict[str, Any]:
    return {name: rule for layer in layers(value) for name, rule in getattr(layer, "values", {}).items()}
