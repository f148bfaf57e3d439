"""Contracts that stand in Python code.

While the linker imports a file, each takes effect at once. In a running program each is noted where it can be found
again, in case the program links its own functions.
"""

import inspect
import itertools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

Decorated = TypeVar("Decorated")

STATEMENTS = "_ferrule_statements"
"""The attribute of a function that holds its contracts, and the global of a module that holds its other statements."""


class Place(NamedTuple):
    file: str
    line: int


class Compiler(Protocol):
    """The linker's side, in the process that compiles a Python input."""

    def add_contract(self, text: str, caller: Place) -> None: ...

    def add_import(self, text: str, caller: Place) -> Callable[..., Any]: ...

    def stop_if_among(self, inputs: list[str]) -> None: ...


compiler: Compiler | None = None
serial_numbers = itertools.count()


class Statement:
    """A call of `contract` or `declare`. Their order counts, since it is that of a kernel's variants."""

    def __init__(self, text: str) -> None:
        caller = sys._getframe(2)
        self.text = text
        self.place = Place(caller.f_code.co_filename, caller.f_lineno)
        self.number = next(serial_numbers)
        # Reloading a module keeps its globals, but gives it a new spec.
        self.spec = caller.f_globals.get("__spec__")
        self.in_module: dict[tuple[Place, str], Statement] = caller.f_globals.setdefault(STATEMENTS, {})
        self.in_module[self.place, text] = self
        if compiler is not None:
            self.tell(compiler)

    def tell(self, listener: Compiler) -> None:
        listener.add_contract(self.text, self.place)


class Declared(Statement):
    """A foreign function. It is bound when code that may call it is linked."""

    __triton_builtin__ = True
    function: Any = None

    def tell(self, listener: Compiler) -> None:
        self.function = listener.add_import(self.text, self.place)

    def __call__(self, *arguments: Any, _semantic: Any = None) -> Any:
        if self.function is None:
            raise RuntimeError(f"{self.text!r} can be called only from a kernel that Ferrule links")
        return self.function(*arguments, _semantic=_semantic)

    @property
    def _numba_type_(self) -> Any:
        return self.function._numba_type_


def is_cute_jit(value: object) -> bool:
    return inspect.isfunction(value) and vars(value).get("_decorator_kind") == "jit" and "_dsl_cls" in vars(value)


def cute_call_method(value: object) -> Any:
    """The `__call__` of a class or of its instance, if that is a `@cute.jit` function."""
    kind = value if issubclass(type(value), type) else type(value)
    method = inspect.getattr_static(kind, "__call__", None)
    return method if is_cute_jit(method) else None


def wrapped_function(wrapper: Any) -> Any:
    """What a kernel language's decorator was given. None if it is not such a one's result."""
    names = ("py_func", "fn", "func", "orig_func", "jit_impl")
    return cute_call_method(wrapper) or next((getattr(wrapper, name) for name in names if hasattr(wrapper, name)), None)


def contract(text: str) -> Callable[[Decorated], Decorated]:
    """Decorates a kernel or a device function with its contract, and leaves the function as it is."""
    statement = Statement(text)

    def note(function: Decorated) -> Decorated:
        inner: Any = function
        while inner is not None and not inspect.isfunction(inner):
            inner = wrapped_function(inner)
        if inner is not None:
            vars(inspect.unwrap(inner) if "_dsl_cls" in vars(inner) else inner).setdefault(STATEMENTS, []).append(
                statement
            )
            statement.in_module.pop((statement.place, text), None)
        return function

    return note


def declare(text: str) -> Callable[..., Any]:
    """Declares a device function from another language, for Triton and Numba code to call.

    >>> gelu = declare("device gelu(x: f32) -> f32")
    """
    return Declared(text)
