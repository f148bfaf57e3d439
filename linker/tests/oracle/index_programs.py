"""Programs that compute indices from hostile data, test them, and count at them. Two other files spell them.

    kernel k(x: read u32[4], y: atomic u32[16], a: u32, b: u32)

Each of four threads starts with `t`, `a`, `b` and `d = x[t]`. This file also interprets the programs, without the
lifter or LLVM, so a run must give the right counts as well as stay inside `y`.
"""

import operator
from random import Random
from typing import NamedTuple

import numpy as np

from .commands import link_what_links, proved_kernels, run_checked

KERNELS = 16
THREADS = 4
SLOTS = 16
WORD = 2**32
EDGES = [0, 0, 1, 2, 3, 4, 7, 15, 16, 17, 31, 32, 33, 255, 2**31 - 1, 2**31, WORD - 16, WORD - 2, WORD - 1]


def signed(word):
    return word - WORD if word >= WORD // 2 else word


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# None stands for any value.
OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "umin": min,
    "smax": lambda a, b: max(signed(a), signed(b)),
    "shl": lambda a, b: a << min(b, 32),
    "lshr": lambda a, b: a >> min(b, 32),
    "ashr": lambda a, b: signed(a) >> min(b, 32),
    "udiv": lambda a, b: a // b if b else None,
    "urem": lambda a, b: a % b if b else None,
    "sdiv": lambda a, b: truncated(signed(a), signed(b)) if b else None,
    "srem": lambda a, b: signed(a) - truncated(signed(a), signed(b)) * signed(b) if b else None,
}
COMPARISONS = {
    "ult": operator.lt,
    "ule": operator.le,
    "ne": operator.ne,
    "slt": lambda a, b: signed(a) < signed(b),
    "sge": lambda a, b: signed(a) >= signed(b),
}


class Compute(NamedTuple):
    name: str
    operation: str
    left: str
    right: str | int


class Test(NamedTuple):
    comparison: str
    left: str
    right: int


class WriteIf(NamedTuple):
    """A variable that is otherwise never written."""

    name: str
    test: Test
    value: str


class Choose(NamedTuple):
    """A jump through a table, which has no test of its own."""

    name: str
    index: str
    values: list[str]


class CountIf(NamedTuple):
    tests: list[Test]
    index: str


def generate(random):
    names, steps = ["t", "a", "b", "d"], []

    def some():
        return random.choice([*names, names[-1], names[-1]])

    def add(kind, *fields):
        steps.append(kind(f"v{len(names)}", *fields))
        names.append(steps[-1].name)
        return names[-1]

    def rarely(usual, *others):
        return usual if random.random() < 0.9 else random.choice(others)

    def add_value():
        dice = random.random()
        if dice < 0.1:
            add(WriteIf, Test(random.choice(list(COMPARISONS)), some(), random.choice(EDGES)), some())
        elif dice < 0.2:
            values = [some() for _ in range(4)]
            add(Choose, add(Compute, "and", some(), rarely(3, 4, 7)), values)
        else:
            add(Compute, random.choice(list(OPERATIONS)), some(), random.choice([some(), some(), random.choice(EDGES)]))

    def add_count():
        value, dice = some(), random.random()
        if dice < 0.4:
            steps.append(CountIf([Test(rarely("ult", "ule", "slt"), value, SLOTS)], value))
        elif dice < 0.6:
            steps.append(CountIf([Test("sge", value, rarely(0, WORD - 1)), Test("slt", value, SLOTS)], value))
        elif dice < 0.8:
            # The test for zero is one that a division by the same value would seem to settle.
            add(Compute, random.choice(["udiv", "srem"]), some(), value)
            steps.append(CountIf([Test("ult", names[-1], SLOTS)], names[-1]))
            tests = [Test("ne", value, rarely(0, 1)), Test("ule", value, SLOTS)]
            steps.append(CountIf(tests, add(Compute, "sub", value, 1)))
        else:
            operation, bound = random.choice([("and", SLOTS - 1), ("urem", SLOTS), ("lshr", 28), ("umin", SLOTS - 1)])
            steps.append(CountIf([], add(Compute, rarely(operation, "srem", "ashr"), value, bound)))

    for _ in range(random.randint(1, 3)):
        for _ in range(random.randint(0, 3)):
            add_value()
        add_count()
    return steps


def interpret(steps, x, a, b):
    """The counts, or None if they depend on a value that may be any."""
    counts = [0] * SLOTS
    for t in range(THREADS):
        values = {"t": t, "a": a, "b": b, "d": x[t]}

        def apply(function, left, right, values=values):
            operands = [values.get(each, each) for each in (left, right)]
            result = None if None in operands else function(*operands)
            return None if result is None else result % WORD

        for step in steps:
            match step:
                case Compute(name, operation, left, right):
                    values[name] = apply(OPERATIONS[operation], left, right)
                case WriteIf(name, test, value):
                    values[name] = values[value] if apply(COMPARISONS[test.comparison], *test[1:]) else None
                case Choose(name, index, choices):
                    values[name] = None if values[index] is None else values[choices[values[index]]]
                case CountIf(tests, index):
                    outcomes = [apply(COMPARISONS[test.comparison], *test[1:]) for test in tests]
                    if 0 not in outcomes and None in [*outcomes, values[index]]:
                        return None
                    if 0 not in outcomes:
                        counts[values[index]] += 1
    return counts


def link_programs(bench, random, file, header, spell):
    """The proved ones, each with its steps and its text."""
    programs = {f"k{number}": generate(random) for number in range(KERNELS)}
    texts = {name: spell(name, steps, random) for name, steps in programs.items()}
    heading = f"(x: read u32[{THREADS}], y: atomic u32[{SLOTS}], a: u32, b: u32)\n  block {THREADS}\n  grid 1\n"

    def write(names):
        # Each has a file of its own, so that one kernel's PTX has no bearing on whether another's goes as it came.
        files = [bench.write(name + file, texts[name], header) for name in names]
        return *files, bench.contract("".join(f"kernel {name}{heading}" for name in names))

    link_what_links(bench, programs, write)
    return {name: (programs[name], texts[name]) for name in proved_kernels(bench)}


def check_spelling(bench, seed, file, header, spell):
    random = Random(seed)
    proved = link_programs(bench, random, file, header, spell)
    for name, (steps, text) in proved.items():
        for _ in range(3):
            *x, a, b = (random.choice(EDGES) for _ in range(THREADS + 2))
            arguments = {"x": np.array(x, np.uint32), "y": np.zeros(SLOTS, np.uint32), "a": a, "b": b}
            errors, counts = run_checked(bench, name, arguments)
            assert not errors, f"{text}\n{arguments}\n{errors}"
            expected = interpret(steps, x, a, b)
            assert expected in (None, counts.tolist()), f"{text}\n{arguments}\n{counts}, not {expected}"
    return len(proved)
