"""Searches for the simplest formula that gives a series of values, where the source has not told one."""

import itertools
from collections.abc import Iterator, Mapping

from ferrule.check.expressions import Expression, name, number, product
from ferrule.check.inference.observations import Series, distinct

MOST_FACTORS = 4

Factor = tuple[Expression, Series]


def combine(symbol: str, a: Factor, b: Factor) -> Factor:
    def value(left: int | None, right: int | None) -> int | None:
        if left is None or right is None or right <= 0:
            return None
        return {"*": left * right, "+": left + right, "/": left // right, "ceil_div": -(-left // right)}[symbol]

    return (symbol, a[0], b[0]), tuple(map(value, a[1], b[1]))


def constant(value: int, length: int) -> Factor:
    return number(value), (value,) * length


def products(wanted: Series, factors: list[Factor], count: int) -> Iterator[list[Expression]]:
    if count == 0:
        yield from [[]] * (distinct(wanted) == {1})
        return
    for at, (expression, series) in enumerate(factors):
        pairs = list(zip(wanted, series, strict=True))
        if all(whole is None or (part and whole % part == 0) for whole, part in pairs):
            rest = tuple(whole // part if whole is not None and part else None for whole, part in pairs)
            yield from ([expression, *others] for others in products(rest, factors[at + 1 :], count - 1))


def find_formula(wanted: Series, sizes: Mapping[str, Series], tiles: list[Factor]) -> Expression | None:
    """A product of sizes, and of their counts of tiles."""
    plain = [(name(each), series) for each, series in sizes.items() if distinct(series) - {0, 1}]
    pairs = [combine("*", *pair) for pair in itertools.combinations(plain, 2)]
    counts = [combine("ceil_div", size, tile) for size in plain for tile in tiles if size[0] != tile[0]]
    rarer = [combine("ceil_div", size, tile) for size in pairs for tile in tiles]
    # With a single value to go by, too many formulas would fit.
    if len(distinct(wanted)) > 1:
        small = [constant(value, len(wanted)) for value in (2, 3, 4)]
        rarer += [combine("+", size, constant(1, len(wanted))) for size in plain]
        rarer += [*small, *(combine("/", size, by) for size in plain for by in small + tiles)]
        rarer += [
            combine("ceil_div", size, constant(1 << bits, len(wanted))) for size in plain for bits in range(1, 13)
        ]
    for factors, most in ((plain + counts, 2), (plain + counts + rarer, 2), (plain + counts, MOST_FACTORS)):
        useful = [factor for factor in factors if distinct(factor[1]) - {1}]
        for count in range(1, most + 1):
            if found := next(products(wanted, useful, count), None):
                return product(found)
    return None
