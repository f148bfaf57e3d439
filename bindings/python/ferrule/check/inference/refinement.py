"""Finds the condition that makes a kernel safe, where its draft admits a launch that fails.

The candidates are simple conditions that every recorded launch has met, such as `n % BLOCK == 0`. Each counterexample
from the linker breaks some of them. The next try takes the fewest and likeliest that exclude all counterexamples so
far, so a condition that only happened to exclude the first is dropped again.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ferrule.check import linker
from ferrule.check.concrete import needs_only_data
from ferrule.check.expressions import Expression, name, names_in, number, parts, product, value_of
from ferrule.check.folder import Recording
from ferrule.check.inference.drafts import Draft
from ferrule.check.linker import Diagnostic, Outcome

MOST_TRIES = 12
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


def candidates(draft: Draft) -> Iterator[Expression]:
    """The likeliest first. Not all of them hold."""
    sizes, values = draft.sizes, draft.values()
    for layout in sizes.layouts.values():
        for axis, stride in enumerate(layout.strides):
            if stride[0] == "name":
                yield (
                    "==",
                    stride,
                    product([*layout.extents[axis + 1 : axis + 2], *layout.strides[axis + 1 : axis + 2]]),
                )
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
    yield from (("==", ("%", size, tile), number(0)) for tile in tiles for size in free)
    yield from (("<=", size, tile) for tile in tiles for size in free)
    yield from (("==", a, b) for group in (strides, free) for a, b in itertools.combinations(group, 2))
    yield from (("==", ("%", a, b), number(0)) for a, b in itertools.permutations(free, 2))
    yield from (("<=", a, b) for a, b in itertools.permutations(free, 2))
    seen = {size: [value_of(size, each) or 0 for each in values] for size in free + strides}
    for size, own in seen.items():
        common = math.gcd(*own)
        yield from (
            ("==", ("%", size, number(1 << bits)), number(0)) for bits in range(1, 13) if common % (1 << bits) == 0
        )
    yield from ((">=", size, tile) for tile in tiles for size in free)
    yield from ((">=", size, number(least)) for size in free for least in (2, min(seen[size])))
    yield from (("<=", size, number(max(seen[size]))) for size in free)


def cover(conditions: list[Expression], examples: list[dict[str, int]]) -> tuple[Expression, ...] | None:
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
    return None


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


def refine(recording: Recording, start: Refined, likely: list[Expression]) -> Refined:
    """`start` has a fault. The `likely` conditions have mended other variants. The result may still have errors."""
    draft, fault = start.draft, start.fault
    values = draft.values()
    constants = {each.name: each.value for each in draft.constants() if each.value is not None}

    def holds(condition: Expression) -> bool:
        return all(value_of(condition, each) for each in values)

    def is_broken(condition: Expression) -> bool:
        return fault is not None and value_of(draft.final(condition), fault.sizes() | constants) == 0

    exact = [
        ("==", name(each), formula) for each, formula in draft.sizes.relations.items() if formula[0] == "next_pow2"
    ]
    exact = [(">", ("*", formula[1], number(2)), constant) for _, constant, formula in exact]
    ensured = [*filter(holds, draft.sizes.facts + exact)]
    best, shown = start, fault
    examples: list[dict[str, int]] = []
    chosen: tuple[Expression, ...] = ()
    for _ in range(MOST_TRIES):
        assert fault is not None
        guessed = [("==", name(each), guess) for each, guess in draft.sizes.guesses.items()]
        if facts := [each for each in ensured if is_broken(each) and each not in draft.conditions]:
            draft, examples, chosen = replace(draft, conditions=(*draft.conditions, *facts)), [], ()
        elif not draft.uses_guesses and any(map(is_broken, guessed)):
            draft, examples, chosen = replace(draft, uses_guesses=True), [], ()
        else:
            shown = shown if examples else fault
            examples.append(fault.sizes() | constants)
            found = cover([*filter(holds, map(draft.final, dict.fromkeys([*likely, *candidates(draft)])))], examples)
            if found is None:
                break
            chosen = found
        tried = replace(draft, conditions=draft.conditions + chosen)
        outcome, fault = find_fault(recording, tried)
        if fault is None:
            return Refined(tried, outcome, list(chosen), shown if chosen else None)
        if not chosen and (not outcome.errors or best.outcome.errors):
            best = Refined(tried, outcome, [], fault)
    return best
