"""Names each extent and stride, and writes the grid in those names.

Two things tell what an integer is. A hint from the launching function says so outright, as `x.stride(0)` does. Where
there is none, two quantities are taken for one if they were equal in every launch. That errs on the narrow side: a
program that has only tried square matrices gets a contract for square matrices.
"""

import itertools
import math
import re
from dataclasses import dataclass, field

from ferrule.check.expressions import (
    LEAVES,
    Expression,
    identifier,
    name,
    names_in,
    next_pow2,
    number,
    parts,
    product,
    value_of,
)
from ferrule.check.inference.formulas import Factor, constant, find_formula
from ferrule.check.inference.observations import Observations, Series, distinct, explains
from ferrule.check.launches import Array

SMALL = 4
"""An extent that was always this or less, and that nothing explains, is a constant."""


TILE_NAME = re.compile(r"(?i:block|tile)|^B[A-Z]\d?$")


class UnexplainedError(Exception):
    """No contract for all sizes fits the launches."""


@dataclass
class Layout:
    merged: int
    """How many of the array's leading axes the first extent stands for."""
    extents: list[Expression]
    strides: list[Expression] = field(default_factory=list)
    """Empty if it is contiguous."""


@dataclass
class Sizes:
    layouts: dict[str, Layout] = field(default_factory=dict)
    shape: list[Expression] = field(default_factory=list)
    """As in `Launch.shape`."""
    requirements: list[Expression] = field(default_factory=list)
    relations: dict[str, Expression] = field(default_factory=dict)
    """For each constant that follows from the sizes, how."""
    facts: list[Expression] = field(default_factory=list)
    """What the launching function ensures besides."""
    guesses: dict[str, Expression] = field(default_factory=dict)
    """For the sizes that the kernel is not told, and so may count on."""
    values: dict[str, Series] = field(default_factory=dict)

    def in_launch(self, index: int) -> dict[str, int]:
        return {each: value for each, series in self.values.items() if (value := series[index]) is not None}


def can_merge(array: Array, count: int) -> bool:
    axes = [(extent, stride) for extent, stride in zip(array.shape[:count], array.strides, strict=False) if extent != 1]
    return all(outer[1] == inner[0] * inner[1] for outer, inner in itertools.pairwise(axes))


class Inference:
    def __init__(self, seen: Observations) -> None:
        self.seen = seen
        self.sizes = Sizes(values=dict(seen.integers))
        self.values = self.sizes.values
        self.hints = {each: self.hint_of(each) for each in seen.integers}
        self.merged = {array: self.count_merged(array) for array in seen.arrays}
        self.extents: dict[tuple[str, int], Expression] = {}
        self.strides: dict[tuple[str, int], Expression] = {}
        self.stride_names: set[str] = set()
        self.bound: list[str] = []

    def hint_of(self, parameter: str) -> Expression | None:
        return self.seen.hint_for(self.seen.integers[parameter], lambda hints: hints.arguments.get(parameter))

    def shape_hint(self, index: int) -> Expression | None:
        return self.seen.hint_for(self.seen.of_shape(index), lambda hints: hints.shape[index] if hints.shape else None)

    def series(self, expression: Expression) -> Series:
        return tuple(value_of(expression, self.sizes.in_launch(at)) for at in range(len(self.seen.launches)))

    # Axes

    def count_merged(self, array: str) -> int:
        """Leading axes become one if the kernel is told only their product."""
        told = [series for each, series in self.seen.integers.items() if not self.is_tile(each)]
        told += map(self.seen.of_shape, range(3))
        hints = filter(None, map(self.shape_hint, range(3)))
        in_grid = [self.seen.of_hint(part) for hint in hints for part in parts(hint) if part[0] in ("*", "count")]

        def is_among(series: Series, candidates: list[Series]) -> bool:
            return bool(distinct(series) - {1}) and any(explains(each, series) for each in candidates)

        def leading(first: int, end: int) -> Series:
            return self.seen.of_array(array, lambda each: math.prod(each.shape[first:end]))

        example = self.seen.example(array)
        is_told_all = self.seen.launches[0].kernel.sees_shapes or example.block_shape
        for count in range(0 if is_told_all else len(example.shape), 1, -1):
            if (
                is_among(leading(0, count), told + in_grid)
                and not any(is_among(leading(axis, axis + 1), told) for axis in range(count))
                and all(can_merge(each, count) for each in filter(None, self.seen.arrays[array]))
            ):
                return count
        return 1

    def axes(self, array: str) -> range:
        return range(len(self.seen.example(array).shape) - self.merged[array] + 1)

    def extent_series(self, array: str, axis: int) -> Series:
        last = axis + self.merged[array]
        return self.seen.of_array(array, lambda each: math.prod(each.shape[last - 1 if axis else 0 : last]))

    def stride_series(self, array: str, axis: int) -> Series:
        """The stride of an axis with one element is arbitrary."""
        strides = self.seen.of_array(array, lambda each: each.strides[axis + self.merged[array] - 1])
        extents = self.extent_series(array, axis)
        return tuple(None if extent == 1 else stride for extent, stride in zip(extents, strides, strict=True))

    def place_of(self, leaf: Expression) -> tuple[str, int] | None:
        """The axis that a hint's extent or stride is of, unless it has been merged."""
        if leaf[0] not in ("extent", "stride") or leaf[1] not in self.merged:
            return None
        axis = leaf[2] - self.merged[leaf[1]] + 1
        is_whole = axis > 0 or (axis == 0 and (leaf[0] == "stride" or self.merged[leaf[1]] == 1))
        return (leaf[1], axis) if is_whole else None

    # Names

    def is_tile(self, parameter: str) -> bool:
        """A constant that was chosen, or rounded, and that equals a size only by chance."""
        hint = self.hints[parameter]
        is_computed = hint is not None and any(part[0] == "next_pow2" for part in parts(hint))
        # The name counts only where the source has not said that it is an extent.
        if hint is not None and hint[0] in ("extent", "count"):
            return False
        is_chosen = (
            parameter in self.seen.tuned or self.seen.is_literal(hint) or TILE_NAME.search(parameter) is not None
        )
        return parameter in self.seen.flags or (parameter in self.seen.constants and (is_computed or is_chosen))

    def size_names(self) -> dict[str, Series]:
        plain = [each for each in self.seen.integers if not self.is_tile(each) and each not in self.stride_names]
        in_order = sorted(plain + self.bound, key=lambda each: each in self.seen.constants)
        return {each: self.values[each] for each in in_order}

    def tiles(self) -> list[Factor]:
        found = [(name(each), series) for each, series in self.seen.constants.items() if min(distinct(series)) > 1]
        blocks = [distinct(self.seen.of_shape(axis)) for axis in (3, 4, 5)]
        if not self.seen.launches[0].kernel.has_own_block:
            found += [
                constant(min(each), len(self.seen.launches)) for each in blocks if len(each) == 1 and min(each) > 1
            ]
        return [factor for factor in found if factor[0][0] != "name" or self.is_tile(factor[0][1])]

    def bind(self, series: Series, leaf: Expression | None, fallback: str) -> Expression:
        """A new name, if possible the launching function's own."""
        variables = {key: hint for launch in self.seen.launches for key, hint in launch.hints.variables.items()}
        same = [key for key, hint in variables.items() if hint == leaf]
        equal = [key for key, hint in variables.items() if self.seen.of_hint(hint) == series and "BLOCK" not in key]
        taken = {*self.values, *(argument.name for argument in self.seen.launches[0].arguments)}
        offers = itertools.chain(
            map(identifier, same + equal), [fallback], (f"{fallback}{n}" for n in itertools.count(2))
        )
        chosen = next(each for each in offers if each not in taken)
        self.values[chosen] = series
        return name(chosen)

    # Hints

    def translate(self, hint: Expression, without: str = "", may_fix: bool = False) -> Expression | None:
        """In the contract's names. With `may_fix`, a value of unknown origin that never changed becomes a number."""
        if hint[0] == "number":
            return hint
        owners = [each for each, own in self.hints.items() if hint in (own, name(each)) and each != without]
        # Two parameters that were given one value are both defined by the first.
        if owners and (
            self.hints.get(without) != hint or list(self.hints).index(owners[0]) < list(self.hints).index(without)
        ):
            return name(owners[0])
        place = self.place_of(hint)
        if known := place and (self.extents if hint[0] == "extent" else self.strides).get(place):
            return known
        if hint[0] == "count" and all((hint[1], axis) in self.extents for axis in self.axes(hint[1])):
            return product(self.extents[hint[1], axis] for axis in self.axes(hint[1]))
        if hint[0] not in LEAVES:
            operands = [self.translate(operand, without) for operand in hint[1:]]
            if all(operands):
                return hint[0], *operands
        series = self.seen.of_hint(hint)
        if None in series:
            return None
        equal = [each for each, values in self.size_names().items() if values == series and each != without]
        if equal and distinct(series) - {0, 1}:
            return name(equal[0])
        if not may_fix:
            return None
        if hint[0] in LEAVES:
            return number(series[0] or 0) if len(distinct(series)) == 1 else None
        operands = [self.translate(operand, without, may_fix) for operand in hint[1:]]
        return (hint[0], *operands) if all(operands) else None

    def formula_from(self, hint: Expression | None, wanted: Series, without: str = "") -> Expression | None:
        found = hint and self.translate(hint, without, may_fix=True)
        return found if found and explains(self.series(found), wanted) else None

    # Arrays

    def claim_strides(self) -> None:
        places = [(array, axis) for array in self.seen.arrays for axis in self.axes(array)]

        def is_stride_of(parameter: str, place: tuple[str, int]) -> bool:
            given = self.seen.of_array(place[0], lambda each: each.strides[place[1] + self.merged[place[0]] - 1])
            return place not in self.strides and explains(self.values[parameter], given)

        unplaced = []
        for parameter in self.seen.integers:
            offered = self.seen.offered(lambda hints: hints.arguments.get(parameter))  # noqa: B023
            hinted = [self.place_of(hint) for hint in offered if hint[0] == "stride"]
            says_so = re.search(r"stride|^ld[a-z]?$", parameter, re.IGNORECASE) is not None
            if hinted or says_so or any(hint[0] == "unknown" and ".stride(" in hint[1] for hint in offered):
                self.stride_names.add(parameter)
            if place := next((each for each in hinted if each and is_stride_of(parameter, each)), None):
                self.strides[place] = name(parameter)
            elif parameter in self.stride_names and not any(hint[0] not in LEAVES for hint in offered):
                unplaced.append(parameter)
        for parameter in unplaced:
            # Of `stride_xm` and `x_row_stride`, the array is `x_ptr`.
            words = re.sub(r"strides?|^ld", "", parameter.lower()).strip("_")
            fitting = [place for place in places if is_stride_of(parameter, place)]
            named = [each for each in fitting if words.startswith(each[0].lower().removesuffix("ptr").strip("_"))]
            if place := max(named, key=lambda each: len(each[0]), default=None):
                self.strides[place] = name(parameter)

    def allocated_extent(self, array: str, axis: int) -> Expression | None:
        def pick(extents: list[Expression | None] | None) -> Expression | None:
            own = (extents or [None] * 99)[axis + self.merged[array] - 1 if axis else 0 : axis + self.merged[array]]
            return product(filter(None, own)) if own and all(own) else None

        return self.seen.hint_for(self.extent_series(array, axis), lambda hints: pick(hints.extents.get(array)))

    def match_extent(self, array: str, axis: int) -> Expression | None:
        """By value. Of equal sizes it prefers the one that another array has in the same place."""
        wanted, rank = self.extent_series(array, axis), len(self.axes(array))
        ours = [self.extent_series(array, each) for each in range(rank)]
        for other in self.seen.arrays:
            theirs = [self.extent_series(other, each) for each in self.axes(other)]
            if (other, axis) in self.extents and len(theirs) == rank and all(map(explains, theirs, ours)):
                return self.extents[other, axis]
        if not distinct(wanted) - {1}:
            return None
        used = [self.extents.get((array, each)) for each in range(rank)]
        near = [self.extents.get((other, len(self.axes(other)) - rank + axis)) for other in self.seen.arrays]
        equal = [name(each) for each, series in self.size_names().items() if explains(series, wanted)]
        return min(equal, key=lambda each: (each in used, each not in near), default=None)

    def new_extent(self, array: str, axis: int, hint: Expression | None) -> Expression:
        wanted, rank = self.extent_series(array, axis), len(self.axes(array))
        grid = [part for each in filter(None, map(self.shape_hint, range(3))) for part in parts(each)]
        leaf = hint or ("extent", array, axis + self.merged[array] - 1)
        is_in_grid = leaf in grid or any(explains(self.seen.of_shape(each), wanted) for each in range(3))
        is_small = len(distinct(wanted)) == 1 and max(distinct(wanted)) <= SMALL
        if is_small and leaf not in grid and (distinct(wanted) == {1} or not is_in_grid):
            return number(max(distinct(wanted)))
        usual = "n" if rank == 1 else ("rows", "cols")[axis] if rank == 2 else f"size{axis}"
        bound = self.bind(wanted, leaf if axis or self.merged[array] == 1 else None, usual)
        self.bound.append(bound[1])
        return bound

    def name_extents(self) -> None:
        for parameter, hint in self.hints.items():
            if hint and hint[0] == "extent" and (place := self.place_of(hint)):
                self.extents.setdefault(place, name(parameter))
        # A name that only an optional array has is not known to every launch.
        arrays = sorted(self.seen.arrays, key=lambda array: None in self.seen.arrays[array])
        places = [(array, axis) for array in arrays for axis in self.axes(array)]
        hints = {place: self.allocated_extent(*place) for place in places}
        order = sorted(places, key=lambda each: (None in self.seen.arrays[each[0]], hints[each] is not None))
        for place in (each for each in order if each not in self.extents):
            hint, wanted = hints[place], self.extent_series(*place)
            is_formula = hint is not None and hint[0] not in ("unknown", "number")
            formula = (hint and self.translate(hint)) or (self.formula_from(hint, wanted) if is_formula else None)
            # The program may have tried only one size, unless the code is for that one alone.
            is_built_in = bool(self.seen.launches[0].code.requirements)
            if formula and not (explains(self.series(formula), wanted) and (names_in(formula) or is_built_in)):
                formula = None
            self.extents[place] = formula or self.match_extent(*place) or self.new_extent(*place, hint)

    def lay_out(self, array: str) -> Layout:
        layout = Layout(self.merged[array], [self.extents[array, axis] for axis in self.axes(array)])
        dense, is_dense = number(1), True
        is_made_dense = all(array in launch.hints.dense for launch in self.seen.launches)
        for axis in reversed(self.axes(array)):
            wanted, claimed = self.stride_series(array, axis), self.strides.get((array, axis))
            continues = explains(self.series(dense), wanted)
            if claimed and continues and dense == number(1) and distinct(self.values[claimed[1]]) == {1}:
                self.sizes.requirements += [("==", claimed, dense)] * (claimed[1] in self.seen.scalars)
                claimed = None
            if claimed and continues and is_made_dense:
                self.sizes.facts.append(("==", claimed, dense))
            stride = claimed or (dense if continues else self.unclaimed_stride(array, axis))
            is_dense &= stride == dense
            self.strides[array, axis] = stride
            dense = product([layout.extents[axis], stride])
        layout.strides = [] if is_dense else [self.strides[array, axis] for axis in self.axes(array)]
        return layout

    def unclaimed_stride(self, array: str, axis: int) -> Expression:
        wanted = self.stride_series(array, axis)
        if distinct(wanted) in ({0}, {1}):
            return number(max(distinct(wanted)))
        passed = {each: self.values[each] for each in sorted(self.stride_names)}
        is_told = self.seen.launches[0].kernel.sees_shapes
        if not is_told and (formula := find_formula(wanted, passed | self.size_names(), [])):
            return formula
        given = self.seen.of_array(array, lambda each: each.strides[axis + self.merged[array] - 1])
        bound = self.bind(given, ("stride", array, axis), f"{array.removesuffix('_ptr')}_stride{axis}")
        self.bound.append(bound[1])
        self.stride_names.add(bound[1])
        return bound

    # The rest

    def define_scalars(self) -> None:
        placed = names_in(*(size for size in [*self.extents.values(), *self.strides.values()] if size[0] == "name"))
        for parameter, series in self.seen.scalars.items():
            hint = self.hints[parameter]
            is_traced = hint is not None and hint[0] not in ("unknown", "number")
            if parameter in placed and (hint is None or hint[0] in LEAVES):
                continue
            formula = self.formula_from(hint, series, parameter) if is_traced else None
            if formula is None and parameter in self.stride_names:
                others = {each: values for each, values in self.size_names().items() if each != parameter}
                formula = find_formula(series, others, [])
            if formula and formula != name(parameter) and (names_in(formula) or parameter in self.stride_names):
                self.sizes.requirements.append(("==", name(parameter), formula))
        free = [name(each) for each in self.seen.scalars if each in self.stride_names and each in placed]
        self.sizes.requirements += [(">=", each, number(0)) for each in free if min(distinct(self.series(each))) >= 0]

    def relate_constants(self) -> None:
        at_run_time = {each: series for each, series in self.size_names().items() if each not in self.seen.constants}
        for parameter, series in self.seen.constants.items():
            hint = self.hints[parameter]
            if parameter in self.seen.tuned or self.seen.is_literal(hint):
                continue
            formula = self.formula_from(hint, series, parameter) if hint and hint[0] != "unknown" else None
            if formula is None and parameter not in self.seen.flags and name(parameter) not in self.extents.values():
                rounded = {each: tuple(v and next_pow2(v) for v in values) for each, values in at_run_time.items()}
                last = sorted(rounded, key=lambda each: each not in self.seen.scalars)
                formula = next((("next_pow2", name(each)) for each in last if rounded[each] == series), None)
            if formula and set(names_in(formula)) - self.seen.constants.keys():
                self.sizes.relations[parameter] = formula

    def shape_formula(self, index: int) -> Expression:
        wanted, hint = self.seen.of_shape(index), self.shape_hint(index)
        is_compiled = index >= 3 and self.seen.launches[0].kernel.has_own_block
        if is_compiled:
            return number(0)
        traced = self.formula_from(hint, wanted)
        if traced and (names_in(traced) or index >= 3 or self.seen.is_literal(hint)):
            return traced
        is_fixed = len(distinct(wanted)) == 1
        if is_fixed and (index >= 3 or distinct(wanted) == {1}):
            return number(max(distinct(wanted)))
        if formula := find_formula(wanted, self.size_names(), self.tiles()):
            return formula
        if is_fixed:
            return number(max(distinct(wanted)))
        raise UnexplainedError(f"no formula was found for its {('grid', 'block', 'shared memory')[index // 3]}")

    def collect_facts(self) -> None:
        for hint in dict.fromkeys(fact for launch in self.seen.launches for fact in launch.hints.facts):
            fact = self.translate(hint, may_fix=True)
            if fact and set(names_in(fact)) - self.seen.constants.keys() and fact not in self.sizes.facts:
                self.sizes.facts.append(fact)

    def guess_untold(self) -> None:
        sizes = self.sizes
        told = names_in(*sizes.shape, *sizes.requirements, *sizes.relations.values())
        described = [array for array in self.seen.arrays if self.seen.example(array).block_shape]
        told += names_in(*(size for array in described for size in sizes.layouts[array].extents))
        untold = [each for each in self.bound if each not in told and not self.seen.launches[0].kernel.sees_shapes]
        known = {each: series for each, series in self.size_names().items() if each not in untold}
        known |= {each: series for each, series in self.seen.constants.items() if each not in self.seen.flags}
        for each in untold:
            series = self.values[each]
            fixed = number(max(distinct(series))) if len(distinct(series)) == 1 else None
            if guess := find_formula(series, known, self.tiles()) or fixed:
                sizes.guesses[each] = guess

    def run(self) -> Sizes:
        self.claim_strides()
        self.name_extents()
        self.sizes.layouts = {array: self.lay_out(array) for array in self.seen.arrays}
        self.define_scalars()
        self.relate_constants()
        self.sizes.shape = [self.shape_formula(index) for index in range(7)]
        self.collect_facts()
        self.guess_untold()
        return self.sizes


def infer_sizes(seen: Observations) -> Sizes:
    return Inference(seen).run()
