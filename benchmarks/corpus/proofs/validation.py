"""Holds a Triton kernel's contract to the launches that its package made, so that an error is the kernel's.

A recorded launch is itself a contract, in which every size is a number, so one reader serves for both. It knows only
the part of the contract language that these use. The linker cannot do this check: it never sees the package's grid.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

PARAMETER = re.compile(
    r"(\w+): (?:(?:read|write|mut|atomic) )?(\w+)(?:\[([^]]*)\])?(?: strides \[([^]]*)\])?( align 16)?"
)
FUNCTIONS = {"min": min, "max": max, "ceil_div": lambda a, b: -(-a // b)}


@dataclass(frozen=True)
class Declaration:
    # What Triton compiles a kernel for: each parameter's type and alignment, the constants and the options.
    variant: dict[str, str]
    shapes: dict[str, list[str]]
    strides: dict[str, list[str]]  # of the arrays that are not contiguous
    grid: list[str]
    conditions: list[str]
    in_place: set[str]


def split_list(text: str) -> list[str]:
    """At the commas that are outside parentheses."""
    parts = [""]
    for piece in text.split(","):
        is_open = parts[-1].count("(") > parts[-1].count(")")
        parts[-1:] = [f"{parts[-1]},{piece}"] if is_open else [parts[-1], piece]
    return [part.strip() for part in parts[1:]]


def read_declaration(text: str) -> Declaration:
    lines = re.sub(r"(?<=[(,])\n\s+", " ", re.sub(r"(?m)^#.*\n", "", text)).strip().splitlines()
    parameters = PARAMETER.findall(lines[0])
    clauses = [line.strip().split(" ", 1) for line in lines[1:]]

    def stated(*keywords: str) -> list[str]:
        return [rest for keyword, rest in clauses if keyword in keywords]

    return Declaration(
        variant={name: type + alignment for name, type, _, _, alignment in parameters}
        | dict(clause.split(" = ", 1) for clause in stated("const", "option")),
        shapes={name: split_list(shape) for name, _, shape, _, _ in parameters if shape},
        strides={name: split_list(strides) for name, _, _, strides, _ in parameters if strides},
        grid=split_list(stated("grid")[0]),
        conditions=stated("requires"),
        in_place=set(stated("inplace")),
    )


def evaluate(expression: str, values: dict[str, int]) -> Any:
    python = expression.replace("&&", " and ").replace("||", " or ").replace("/", "//")
    return eval(python, {"__builtins__": {}, **FUNCTIONS}, values)


def dense_strides(shape: list[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def values_in(contract: Declaration, launch: Declaration) -> dict[str, int]:
    """The launch's integers, and the extents that the contract gives a name."""
    values = {name: int(value) for name, value in launch.variant.items() if re.fullmatch(r"-?\d+", value)}
    values |= {name: int(value) for name, value in re.findall(r"(?m)^(\w+) == (-?\d+)", "\n".join(launch.conditions))}
    for array, shape in contract.shapes.items():
        for extent, size in zip(shape, launch.shapes[array], strict=False):
            if extent.isidentifier():
                values.setdefault(extent, int(size))
    return values


def mismatches(contract: Declaration, launch: Declaration) -> list[str]:
    values = values_in(contract, launch)

    def numbers(expressions: list[str]) -> list[int]:
        return [evaluate(expression, values) for expression in expressions]

    found = [f"'{condition}' is false" for condition in contract.conditions if not evaluate(condition, values)]
    found += [f"the launch needs 'inplace {pair}'" for pair in sorted(launch.in_place - contract.in_place)]
    comparisons = [("the grid", numbers(contract.grid), numbers(launch.grid))]
    for array in contract.shapes:
        shape = numbers(launch.shapes[array])
        comparisons.append((f"the shape of '{array}'", numbers(contract.shapes[array]), shape))
        ours, theirs = (numbers(each.strides.get(array, [])) or dense_strides(shape) for each in (contract, launch))
        comparisons.append((f"the strides of '{array}'", ours, theirs))
    return found + [
        f"{what}: {ours}, but the launch has {theirs}" for what, ours, theirs in comparisons if ours != theirs
    ]


def validate(contract_text: str, recorded: list[str]) -> list[str]:
    """What is wrong. The contract must be for the first launch's variant, and admit each launch of that variant."""
    contract, launches = read_declaration(contract_text), [read_declaration(text) for text in recorded]
    if differences := contract.variant.items() ^ launches[0].variant.items():
        return [f"'{name}' is not as in the first launch" for name in sorted(dict(differences))]
    return [each for launch in launches if launch.variant == contract.variant for each in mismatches(contract, launch)]
