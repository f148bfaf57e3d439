"""Contracts that stand in a Python file. They take effect while the linker compiles that file."""

import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol, TypeVar

Decorated = TypeVar("Decorated")


class Compiler(Protocol):
    """The linker's side, in the process that compiles a Python input."""

    def add_contract(self, text: str, caller: FrameType) -> None: ...

    def add_import(self, text: str, caller: FrameType) -> Callable[..., Any]: ...

    def stop_if_among(self, inputs: list[str]) -> None: ...


compiler: Compiler | None = None


def contract(text: str) -> Callable[[Decorated], Decorated]:
    """Decorates a Triton or Numba function with its contract, and leaves the function as it is."""
    if compiler is not None:
        compiler.add_contract(text, inspect.stack(0)[1].frame)
    return lambda function: function


def declare(text: str) -> Callable[..., Any]:
    """Declares a device function from another language, for Triton and Numba code to call.

    >>> gelu = declare("device gelu(x: f32) -> f32")
    """
    if compiler is not None:
        return compiler.add_import(text, inspect.stack(0)[1].frame)

    def unlinked(*_: object) -> None:
        raise RuntimeError(f"{text!r} can be called only from a kernel that Ferrule links")

    return unlinked
