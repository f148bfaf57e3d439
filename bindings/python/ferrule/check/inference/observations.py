"""The launches that one line makes of one kernel. Each quantity has a series of values, one for each launch."""

import math
from collections.abc import Callable, Iterable, Sequence

from ferrule.check.expressions import Expression, evaluate
from ferrule.check.launches import Argument, Array, Constant, Hints, Launch, Scalar

Series = tuple[int | None, ...]
"""It has None where an optional array is absent."""


def explains(candidate: Series, wanted: Series) -> bool:
    return all(value is None or value == other for value, other in zip(wanted, candidate, strict=True))


def distinct(series: Series) -> set[int]:
    return {value for value in series if value is not None}


def is_absent(argument: Argument) -> bool:
    return isinstance(argument, Constant) and argument.text == "none"


def are_alike(a: Argument, b: Argument) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        return (len(a.shape), bool(a.block_shape)) == (len(b.shape), bool(b.block_shape))
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return (a.value is None) == (b.value is None)
    return type(a) is type(b) or (isinstance(a, Array) and is_absent(b)) or (isinstance(b, Array) and is_absent(a))


def group_launches(launches: Iterable[Launch]) -> list[list[Launch]]:
    """Those that one contract can describe."""
    groups: dict[tuple[object, ...], list[list[Launch]]] = {}
    for launch in launches:
        similar = groups.setdefault((launch.kernel, launch.site, *(each.name for each in launch.arguments)), [])
        fitting = (
            group for group in similar if all(all(map(are_alike, launch.arguments, other.arguments)) for other in group)
        )
        if (group := next(fitting, None)) is None:
            similar.append(group := [])
        group.append(launch)
    return [group for similar in groups.values() for group in similar]


def group_variants(launches: Iterable[Launch]) -> list[list[int]]:
    """The positions of each variant's launches."""
    members: dict[tuple[object, ...], list[int]] = {}
    for at, launch in enumerate(launches):
        members.setdefault(launch.variant(), []).append(at)
    return [*members.values()]


def leaf_value(launch: Launch, leaf: Expression) -> int | None:
    kind, label, *axis = leaf
    if kind in ("name", "unknown"):
        return (launch.integers() if kind == "name" else launch.hints.unknowns).get(label)
    array = next((each for each in launch.arrays if each.name == label), None)
    if array is None or (axis and axis[0] >= len(array.shape)):
        return None
    return math.prod(array.shape) if kind == "count" else (array.shape if kind == "extent" else array.strides)[axis[0]]


class Observations:
    def __init__(self, launches: Sequence[Launch]) -> None:
        self.launches = launches
        self.arrays: dict[str, list[Array | None]] = {}
        self.scalars: dict[str, Series] = {}
        self.constants: dict[str, Series] = {}
        self.flags: set[str] = set()
        self.tuned: set[str] = set()
        for column in zip(*(launch.arguments for launch in launches), strict=True):
            name = column[0].name
            if any(isinstance(each, Array) for each in column):
                self.arrays[name] = [each if isinstance(each, Array) else None for each in column]
                continue
            series = tuple(None if isinstance(each, Array) else each.value for each in column)
            if None not in series:
                (self.scalars if isinstance(column[0], Scalar) else self.constants)[name] = series
            if any(each.is_flag if isinstance(each, Constant) else each.type == "bool" for each in column):
                self.flags.add(name)
            if isinstance(column[0], Constant) and column[0].is_tuned:
                self.tuned.add(name)
        self.integers = self.scalars | self.constants

    def of_array(self, name: str, value: Callable[[Array], int | None]) -> Series:
        return tuple(value(array) if array else None for array in self.arrays[name])

    def example(self, name: str) -> Array:
        return next(filter(None, self.arrays[name]))

    def of_shape(self, index: int) -> Series:
        return tuple(launch.shape[index] for launch in self.launches)

    def of_hint(self, hint: Expression) -> Series:
        def value(launch: Launch) -> int | None:
            return evaluate(hint, lambda leaf: leaf_value(launch, leaf))

        return tuple(map(value, self.launches))

    def offered(self, pick: Callable[[Hints], Expression | None]) -> list[Expression]:
        return list(dict.fromkeys(filter(None, (pick(launch.hints) for launch in self.launches))))

    def hint_for(self, wanted: Series, pick: Callable[[Hints], Expression | None]) -> Expression | None:
        """One launch's hint that holds in all."""
        return next((hint for hint in self.offered(pick) if explains(self.of_hint(hint), wanted)), None)

    def is_literal(self, hint: Expression | None) -> bool:
        if hint is None or hint[0] != "unknown":
            return hint is not None and hint[0] == "number"
        return any(hint[1] in launch.hints.literals for launch in self.launches)
