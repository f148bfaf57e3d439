"""Finds the condition that makes a kernel safe, where its draft admits a launch that fails.

The candidates are simple conditions that every recorded launch has met, such as `n % BLOCK == 0`. Each counterexample
from the linker breaks some of them. The next try takes the fewest and likeliest that exclude all counterexamples so
far, so a condition that only happened to exclude the first is dropped again. Where several are needed, that can go on
from one coincidence to the next. So later tries only add conditions, and those not needed are dropped at the end.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ferrule.check import linker
from ferrule.check.concrete import needs_only_data
from ferrule.check.expressions import Expression, name, names_in, number, parts, product, value_of
from ferrule.check.folder import Recording
from ferrule.check.inference.drafts import Draft
from ferrule.check.linker import Diagnostic, Outcome

MOST_TRIES = 20
MOST_COVERS = 5
MOST_CONDITIONS = 3
HUGE = 1 << 24
"""A counterexample with such a size shows an overflow, which launch limits deal with."""

WITHIN_LIMITS = "it is proved within the kernel's limits"


@dataclass
class Refined:
    draft: Draft
    outcome: Outcome
    conditions: list[Expression] = field(default_factory=list)
    """Those that the program does not ensure."""
    fault: Diagnostic | None = None
    """What happens without them."""


def contiguity(draft: Draft) -> Iterator[Expression]:
    for layout in draft.sizes.layouts.values():
        for axis, stride in enumerate(layout.strides):
            if stride[0] == "name":
                yield (
                    "==",
                    stride,
                    product([*layout.extents[axis + 1 : axis + 2], *layout.strides[axis + 1 : axis + 2]]),
                )


def candidates(draft: Draft) -> Iterator[Expression]:
    """The likeliest first. Not all of them hold."""
    sizes, values = draft.sizes, draft.values()
    strides = [size for layout in sizes.layouts.values() for size in layout.strides if size[0] == "name"]
    extents = [size for layout in sizes.layouts.values() for size in layout.extents]
    divided = [part[1] for size in sizes.shape for part in parts(size) if part[0] in ("ceil_div", "/")]
    named = [name(each) for each in names_in(*map(draft.final, [*sizes.shape, *sizes.requirements, *extents]))]
    # The last extents are the likeliest to be tiled.
    free = [
        each
        for each in dict.fromkeys([*divided, *sorted(named, key=lambda size: size[1] not in draft.seen.scalars)])
        if set(names_in(each)) - draft.seen.constants.keys() and each not in strides
    ]
    tiles = [name(each.name) for each in draft.constants() if not each.is_flag and (each.value or 0) > 1]
    tiles += [number(size) for size in draft.first.shape[3:6] if size > 1 and not draft.first.code.options]
    # An extent that neither an argument nor the grid tells the kernel of can only be too small.
    told = {*names_in(*map(draft.final, sizes.shape)), *draft.seen.integers}
    needs = [size for size in free if not told.isdisjoint(names_in(size))]
    for extent in (each for each in free if each not in needs):
        yield from (("<=", size, room) for room in [extent, *(("*", extent, tile) for tile in tiles)] for size in needs)
        yield from ((">=", extent, tile) for tile in sorted(tiles, key=lambda it: -(value_of(it, values[0]) or 0)))
    yield from (("==", ("%", size, tile), number(0)) for tile in tiles for size in free)
    yield from (("<=", size, tile) for tile in tiles for size in free)
    yield from (("==", a, b) for group in (strides, free) for a, b in itertools.combinations(group, 2))
    loose = [each for each in map(name, draft.seen.scalars) if each not in free + strides]
    yield from (("==", scalar, size) for scalar in loose for size in free + strides)
    yield from (("==", ("%", a, b), number(0)) for a, b in itertools.permutations(free, 2))
    yield from (("<=", a, b) for a, b in itertools.permutations(free, 2))
    seen = {size: [value_of(size, each) or 0 for each in values] for size in free + strides}
    for size, own in seen.items():
        common = math.gcd(*own)
        yield from (
            ("==", ("%", size, number(1 << bits)), number(0)) for bits in range(1, 13) if common % (1 << bits) == 0
        )
    yield from ((">=", size, tile) for tile in tiles for size in free)
    yield from ((">=", size, number(2)) for size in free)


def cover(conditions: list[Expression], examples: list[dict[str, int]]) -> tuple[Expression, ...]:
    excluded = {
        each: frozenset(at for at, sizes in enumerate(examples) if value_of(each, sizes) == 0) for each in conditions
    }
    # Of those that exclude the same ones, the first will do.
    useful = {which: each for each, which in reversed(excluded.items()) if which}
    ordered = sorted(useful.values(), key=conditions.index)
    for count in range(1, MOST_CONDITIONS + 1):
        for chosen in itertools.combinations(ordered, count):
            if len(frozenset().union(*(excluded[each] for each in chosen))) == len(examples):
                return chosen
    return ()


def find_fault(recording: Recording, draft: Draft) -> tuple[Outcome, Diagnostic | None]:
    unit = draft.unit(recording)
    outcome = linker.inspect(unit, is_guarded=True)
    if outcome.errors:
        return outcome, outcome.errors[0]
    bounds = outcome.bodies[0]["verdicts"]["bounds"]
    if bounds["verdict"] == "proved" or bounds["reason"] == WITHIN_LIMITS:
        return outcome, None
    # A guard stands in silence for a fault that the data can keep from happening.
    warnings = filter(needs_only_data, linker.inspect(unit, is_guarded=False).warnings)
    ordinary = (each for each in warnings if all(0 < abs(size) < HUGE for size in each.sizes().values()))
    return outcome, next(ordinary, None)


class Refinement:
    def __init__(self, recording: Recording, draft: Draft) -> None:
        self.recording = recording
        self.draft = draft
        self.constants = {each.name: each.value for each in draft.constants() if each.value is not None}
        self.tries = 0

    def holds(self, condition: Expression) -> bool:
        return all(value_of(condition, each) for each in self.draft.values())

    def was_never_broken(self, condition: Expression) -> bool:
        """If another variant has been launched without it, the program tests it to choose between them."""
        everywhere = map(self.draft.sizes.in_launch, range(len(self.draft.seen.launches)))
        return all(value_of(condition, each) != 0 for each in everywhere)

    def breaks(self, fault: Diagnostic, condition: Expression) -> bool:
        return value_of(self.draft.final(condition), fault.sizes() | self.constants) == 0

    def attempt(self, conditions: Sequence[Expression]) -> Refined:
        self.tries += 1
        draft = replace(self.draft, conditions=(*self.draft.conditions, *conditions))
        outcome, fault = find_fault(self.recording, draft)
        return Refined(draft, outcome, [*filter(self.was_never_broken, conditions)], fault)

    def add_what_is_ensured(self, fault: Diagnostic) -> bool:
        """Returns whether the launching code, or a size that the kernel counts on, rules the fault out."""
        draft, sizes = self.draft, self.draft.sizes
        rounded = [(each, formula[1]) for each, formula in sizes.relations.items() if formula[0] == "next_pow2"]
        facts = [*sizes.facts, *((">", ("*", size, number(2)), name(each)) for each, size in rounded)]
        guesses = [("==", name(each), guess) for each, guess in sizes.guesses.items()]
        if broken := [each for each in facts if self.holds(each) and self.breaks(fault, each)]:
            self.draft = replace(draft, conditions=(*draft.conditions, *broken))
        elif not draft.uses_guesses and any(self.breaks(fault, each) for each in guesses):
            self.draft = replace(draft, uses_guesses=True)
        return self.draft is not draft

    def offered(self) -> list[Expression]:
        holding = [each for each in dict.fromkeys(map(self.draft.final, candidates(self.draft))) if self.holds(each)]
        return sorted(holding, key=lambda each: not self.was_never_broken(each))

    def search(self, start: Refined) -> Refined:
        """Where it succeeds, the result has the first fault that the program does not rule out."""
        refined, shown = start, None
        examples: list[dict[str, int]] = []
        kept: list[Expression] = []
        chosen: Sequence[Expression] = []
        while (fault := refined.fault) is not None:
            if self.tries >= MOST_TRIES:
                return start
            if self.add_what_is_ensured(fault):
                examples, chosen = [], []
            elif dense := [each for each in contiguity(self.draft) if self.holds(each) and self.breaks(fault, each)]:
                shown, kept = shown or fault, kept + dense
            else:
                shown, offered = shown or fault, self.offered()
                broken = [each for each in offered if self.breaks(fault, each)]
                examples.append(fault.sizes() | self.constants)
                chosen = cover(offered, examples) if len(examples) <= MOST_COVERS else ()
                if not chosen and not broken:
                    return start
                if not chosen:
                    kept.append(broken[0])
            refined = self.attempt([*kept, *chosen])
        # A counterexample may have broken one by chance.
        for each in kept[::-1] * (len(kept) + len(chosen) > 1):
            fewer = [other for other in kept if other != each]
            if (without := self.attempt([*fewer, *chosen])).fault is None:
                refined, kept = without, fewer
        return replace(refined, fault=shown if refined.conditions else None)

    def run(self, start: Refined, likely: Sequence[Expression]) -> Refined:
        while start.fault is not None and self.add_what_is_ensured(start.fault):
            start = self.attempt([])
        if start.fault is None:
            return start
        if likely and all(map(self.holds, likely)) and (same := self.attempt(likely)).fault is None:
            return replace(same, fault=start.fault)
        return self.search(start)


def refine(recording: Recording, start: Refined, likely: Sequence[Expression]) -> Refined:
    """`start` has a fault. The `likely` conditions have mended another variant. The result may still have errors."""
    return Refinement(recording, start.draft).run(start, likely)
