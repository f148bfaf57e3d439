"""The cases in which the host launches a kernel that calls nothing. A case's `function` says what its threads store."""

from collections.abc import Iterator
from dataclasses import replace

from ferrule_conformance.cases import checksum, exact, function
from ferrule_conformance.model import Argument, Body, Case, Matrix, Result, Uniform, Value
from ferrule_conformance.values import (
    FLOAT_FORMATS,
    SCALARS,
    THREADS,
    bits_of,
    edge_values,
    exact_values,
    extremes,
    number,
)


def in_every_thread(stored: str, value: int | float) -> Result:
    return Result(stored, [bits_of(stored, value)] * THREADS)


def scalar_cases() -> Iterator[Case]:
    for scalar in SCALARS:
        wide = "f64" if scalar in FLOAT_FORMATS else "i64"
        for label, bits in zip(("low", "high"), extremes(scalar), strict=True):
            result = in_every_thread(wide, number(scalar, bits))
            yield Case(
                f"launch/scalar/{scalar}/{label}", function(wide, Body.LAST, scalar), [Uniform(scalar, bits)], result
            )
    # Each size follows each other one, which shows whether the kernel and its launcher pad alike.
    kinds = ["i8", "i64", "i16", "i32", "u8", "f32", "f64", "bool", "u16", "u64", "u32", "i16", "i8"]
    given = [Uniform(kind, exact_values(kind, f"launch {index}", 1)[0]) for index, kind in enumerate(kinds)]
    result = in_every_thread("f64", checksum(number(each.type, each.bits) for each in given))
    yield Case("launch/many", function("f64", Body.CHECKSUM, *kinds), list[Argument](given), result)


def array_cases() -> Iterator[Case]:
    for scalar in SCALARS:
        if scalar != "bool":
            values = edge_values(scalar, name := f"launch/array/{scalar}")
            yield Case(name, function(scalar, Body.LAST, scalar), [Value(scalar, [values])], Result(scalar, values))
    matrix = Matrix([exact_values("f32", f"matrix {column}", THREADS + 44) for column in range(3)])
    sums = [checksum([THREADS + 44, 3, number("f32", bits)]) for bits in matrix.columns[1][:THREADS]]
    result = Result("f64", [bits_of("f64", each) for each in sums])
    yield Case("launch/matrix", function("f64", Body.CHECKSUM), [matrix], result)


def refusal_cases() -> Iterator[Case]:
    given = exact("f32", "bounds")
    twin = Case("launch/refusal/bounds", function("f32", Body.LAST, "f32"), [given], Result("f32", given.columns[0]))
    yield replace(twin, name=f"{twin.name}/twin")
    yield replace(twin, refusal="index", overruns=True)


def all_launch_cases() -> list[Case]:
    return [case for group in (scalar_cases, array_cases, refusal_cases) for case in group()]
