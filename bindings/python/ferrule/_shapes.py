"""Works out the shapes and strides of a kernel's arrays from its contract, before there are any arrays.

A size is an integer, or a framework's symbol for one. So this runs while PyTorch and JAX trace a program too.
"""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ferrule._native import _Array, _Expression

Size = Any
"""An `int`, a `torch.SymInt`, or a symbolic dimension of JAX's."""


@dataclass(frozen=True)
class Layout:
    dtype: str
    """By NumPy's name for it."""
    shape: tuple[Size, ...]
    strides: tuple[Size, ...] | None = None
    """In elements. None means dense and row-major."""


@dataclass(frozen=True)
class Extremes:
    """A framework's own `min` and `max`, which keep a symbol symbolic."""

    least: Callable[[Size, Size], Size] = min
    greatest: Callable[[Size, Size], Size] = max


def divide(dividend: Size, divisor: Size) -> Size:
    """As C does. A symbol is a size, and so not negative."""
    if isinstance(dividend, int) and isinstance(divisor, int) and (dividend < 0) != (divisor < 0):
        return -(-dividend // divisor)
    return dividend // divisor


OPERATORS: dict[str, Callable[..., Size]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": divide,
    "%": lambda dividend, divisor: dividend - divisor * divide(dividend, divisor),
    "<": lambda left, right: int(bool(left < right)),
    "<=": lambda left, right: int(bool(left <= right)),
    ">": lambda left, right: int(bool(left > right)),
    ">=": lambda left, right: int(bool(left >= right)),
    "==": lambda left, right: int(bool(left == right)),
    "!=": lambda left, right: int(bool(left != right)),
    "!": lambda condition: int(bool(condition == 0)),
    "negate": operator.neg,
    "ceil_div": lambda dividend, divisor: (dividend + divisor - 1) // divisor,
    "next_pow2": lambda size: 1 << max(int(size) - 1, 0).bit_length(),
}


def dense_strides(shape: Sequence[Size], innermost: Size = 1) -> tuple[Size, ...]:
    return tuple(innermost * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def names_in(expression: "_Expression | None") -> set[str]:
    if isinstance(expression, tuple):
        return set().union(*map(names_in, expression[1:]))
    return {expression} if isinstance(expression, str) else set()


def leading_axes(array: "_Array", rank: int) -> int | None:
    """How many of a shape's axes the array's first extent stands for. None if the array cannot have that rank."""
    count = rank + 1 - len(array["extents"])
    takes_any_shape = array["extents"] == (None,) and not array["strides"]
    return count if count == 1 or (count >= 0 and (array["flattens"] or takes_any_shape)) else None


class Sizes:
    """The values of the names in one body's contract, as far as the given numbers and shapes tell them."""

    def __init__(self, arrays: Mapping[str, "_Array"], numbers: Mapping[str, Size], extremes: Extremes) -> None:
        self.arrays = arrays
        self.values = dict(numbers)
        self.operators = OPERATORS | {"min": extremes.least, "max": extremes.greatest}
        self.extents: dict[str, tuple[Size, ...]] = {}
        """By array, with its leading axes flattened."""
        self.leading: dict[_Expression | None, tuple[Size, ...]] = {}
        """The axes that each flattened extent stands for."""
        self.absent: set[str] = set()

    def bind(self, name: str, shape: Sequence[Size]) -> None:
        array = self.arrays[name]
        count = leading_axes(array, len(shape))
        if count is None:
            return
        self.extents[name] = (math.prod(shape[:count]), *shape[count:]) if array["extents"] else ()
        if array["flattens"]:
            self.leading.setdefault(array["extents"][0], tuple(shape[:count]))
        for extent, value in zip(array["extents"], self.extents[name], strict=True):
            if isinstance(extent, str):
                self.values.setdefault(extent, value)

    def evaluate(self, expression: "_Expression | None") -> Size | None:
        """None if it depends on what is not known, such as an address or the device."""
        match expression:
            case str():
                return self.values.get(expression)
            case ("present", str(array)):
                return int(array not in self.absent)
            case ("extent", str(array), int(axis)):
                return self.extents[array][axis] if array in self.extents else 0 if array in self.absent else None
            case ("&&", left, right):
                return self.evaluate(("?:", left, ("!=", right, 0), 0))
            case ("||", left, right):
                return self.evaluate(("?:", left, 1, ("!=", right, 0)))
            case ("?:", condition, chosen, other):
                holds = self.evaluate(condition)
                return None if holds is None else self.evaluate(chosen if holds != 0 else other)
            case (str(name), *operands):
                values = [self.evaluate(operand) for operand in operands]
                is_known = name in self.operators and all(value is not None for value in values)
                return self.operators[name](*values) if is_known else None
        return expression

    def may_fit(self, conditions: Sequence["_Expression"]) -> bool:
        """False if a shape that was bound, or one of the conditions, rules the body out."""
        stated = [
            (self.evaluate(extent), value)
            for name, values in self.extents.items()
            for extent, value in zip(self.arrays[name]["extents"], values, strict=True)
        ]
        return all(needed is None or needed == value for needed, value in stated) and all(
            (holds := self.evaluate(condition)) is None or holds != 0 for condition in conditions
        )

    def find_shape(self, name: str) -> tuple[Size | None, ...]:
        array = self.arrays[name]
        shape = tuple(map(self.evaluate, array["extents"]))
        leading = self.leading.get(array["extents"][0]) if array["flattens"] else None
        return shape if leading is None else (*leading, *shape[1:])

    def choose_strides(self, name: str, shape: Sequence[Size]) -> tuple[Size, ...] | None:
        """Those that the contract states, and the densest for the rest. The array must have been bound."""
        array = self.arrays[name]
        if not array["strides"] or name not in self.extents:
            return None
        extents, strides = self.extents[name], [self.evaluate(stride) for stride in array["strides"]]
        spans = [stride * extent for stride, extent in zip(strides, extents, strict=True) if stride is not None]
        span = functools.reduce(self.operators["max"], spans) if spans else 1
        for axis, stride in reversed(list(enumerate(array["strides"]))):
            if strides[axis] is None:
                strides[axis], span = span, span * extents[axis]
                if isinstance(stride, str):
                    self.values.setdefault(stride, strides[axis])
        chosen = (*dense_strides(shape[: len(shape) + 1 - len(extents)], strides[0]), *strides[1:])
        return None if chosen == dense_strides(shape) else chosen
