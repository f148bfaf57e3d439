"""The one description of the cases, with their expected values in plain Python."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ferrule_conformance.model import (
    TABLE,
    Argument,
    Array,
    Body,
    Case,
    Function,
    Memory,
    Parameter,
    Result,
    Shape,
    Table,
    Value,
)
from ferrule_conformance.values import (
    FLOAT_FORMATS,
    SCALARS,
    THREADS,
    Lanes,
    Struct,
    Type,
    bits_of,
    edge_values,
    exact_values,
    leaves,
    number,
)

SMALL = Struct("Small", (("a", "i8"), ("b", "u8"), ("c", "i8")))
PAIR = Struct("Pair", (("x", "f32"), ("y", "f32")))
PADDED = Struct("Padded", (("flag", "bool"), ("mass", "f64"), ("tag", "i16")))
STRUCTS = {
    "single": Struct("Single", (("value", "f32"),)),
    "small": SMALL,
    "pair": PAIR,
    "padded": PADDED,
    "nested": Struct("Nested", (("head", SMALL), ("lanes", Lanes("i16", 3)), ("inner", PADDED), ("id", "u32"))),
    "large": Struct("Large", (("id", "i64"), ("lanes", Lanes("f32", 17)))),
    "fp8": Struct("Fp8", (("low", "f8e4m3"), ("scale", "f16"), ("high", Lanes("f8e5m2", 3)))),
    "aligned16": Struct("Aligned16", (("x", "f32"), ("n", "u16")), 16),
    "aligned32": Struct("Aligned32", (("n", "i32"), ("x", "f64")), 32),
}


def function(result: Type | None, body: Body, *kinds: Type | Array) -> Function:
    return Function(tuple(Parameter(f"p{index}", kind) for index, kind in enumerate(kinds)), result, body)


def exact(kind: Type, seed: str) -> Value:
    return Value(kind, [exact_values(leaf, f"{seed} {index}") for index, leaf in enumerate(leaves(kind))])


def memory(space: str, seed: str) -> Memory:
    # Short enough to stay exact as an f32 after an update.
    columns = [exact_values("f16", f"{seed} {index}") for index in range(4)]
    return Memory(space, [[bits_of("f32", number("f16", bits)) for bits in column] for column in columns])


def numbers(argument: Argument, kind: Type | Array, thread: int) -> list[int | float]:
    """What a checksum takes from an argument. Of a slice, that is its length and its last element."""
    if isinstance(argument, Value):
        return [number(leaf, bits[thread]) for leaf, bits in zip(leaves(argument.type), argument.columns, strict=True)]
    assert isinstance(argument, Table | Memory)
    elements = TABLE if isinstance(argument, Table) else [number("f32", bits[thread]) for bits in argument.columns]
    return list(elements) if isinstance(kind, Array) and kind.shape is Shape.FIXED else [len(elements), elements[-1]]


def checksum(values: Iterable[int | float]) -> float:
    return float(sum((2 * index + 1) * value for index, value in enumerate(values)))


def summed(name: str, callee: Function, *arguments: Argument) -> Case:
    """A case whose threads store a checksum."""

    def expect(thread: int) -> float:
        parts = [numbers(given, kind.type, thread) for given, kind in zip(arguments, callee.parameters, strict=True)]
        if callee.body is not Body.UPDATE:
            return checksum(value for part in parts for value in part)
        step = checksum(value for part in parts[1:] for value in part)
        before = numbers(arguments[0], Array(), thread)
        return checksum(value + (index + 1) * step for index, value in enumerate(before))

    return Case(name, callee, list(arguments), Result("f64", [bits_of("f64", expect(t)) for t in range(THREADS)]))


def by_value(name: str, *kinds: Type) -> Case:
    arguments = [exact(kind, f"{name} {index}") for index, kind in enumerate(kinds)]
    return summed(name, function("f64", Body.CHECKSUM, *kinds), *arguments)


def converted(name: str, given: str, returned: str, stored: str, values: list[int]) -> Case:
    """Widening on the far side shows bits that one side extends and the other does not."""
    results = [bits_of(stored, number(returned, bits_of(returned, number(given, bits)))) for bits in values]
    callee = function(returned, Body.LAST, given)
    return Case(name, callee, [Value(given, [values])], Result(stored, results, any_nan=stored in FLOAT_FORMATS))


def scalar_cases() -> Iterator[Case]:
    for scalar in SCALARS:
        name = f"scalar/{scalar}"
        values = edge_values(scalar, name)
        if scalar in FLOAT_FORMATS:
            arguments: list[Argument] = [Value(scalar, [values[::-1]]), Value(scalar, [values])]
            yield Case(f"{name}/bits", function(scalar, Body.LAST, scalar, scalar), arguments, Result(scalar, values))
        else:
            yield converted(f"{name}/passed", scalar, "i64", "i64", values)
            yield converted(f"{name}/returned", "i64", scalar, "i64", edge_values("i64", name))
        if scalar in FLOAT_FORMATS and scalar != "f64":
            wide = "f64" if scalar == "f32" else "f32"
            yield converted(f"{name}/passed", scalar, wide, wide, values)
            # The languages differ in how they convert an infinity or a NaN to fp8.
            held = [number(scalar, bits) for bits in values]
            held = [0 if scalar.startswith("f8") and not math.isfinite(value) else value for value in held]
            yield converted(f"{name}/returned", wide, scalar, wide, [bits_of(wide, value) for value in held])


def struct_cases() -> Iterator[Case]:
    for label, kind in STRUCTS.items():
        # The byte before it shows whether both sides align the parameter alike.
        yield by_value(f"struct/{label}/passed", "u8", kind)
        name = f"struct/{label}/returned"
        yield replace(by_value(name, *leaves(kind)), function=function(kind, Body.BUILD, *leaves(kind)))


def many_cases() -> Iterator[Case]:
    common = ["i8", "f64", "u16", "f32", "bool", "i64", "u8", "i16", "u32", "i32", "u64"]
    yield by_value("many/scalars", *(common * 4))
    yield by_value("many/structs", "i8", PADDED, SMALL, "f32", PAIR, "u16", SMALL, PADDED, "i64", PAIR)


def pointer_cases() -> Iterator[Case]:
    for group, shape in (("pointer", Shape.FIXED), ("slice", Shape.SLICE)):
        reads = function("f64", Body.CHECKSUM, "i32", Array(shape))
        updates = function(None, Body.UPDATE, Array(shape, is_mutable=True), "i8")
        for space in ("global", "constant", "shared", "local"):
            name = f"{group}/{space}"
            array = Table(space) if space in ("global", "constant") else memory(space, name)
            yield summed(f"{name}/read", reads, exact("i32", name), array)
            if space != "constant":
                yield summed(f"{name}/updated", updates, memory(space, name), exact("i8", name))
    yield summed("slice/strided", function("f64", Body.CHECKSUM, Array(Shape.STRIDED)), Table())


def collective_cases() -> Iterator[Case]:
    values = edge_values("i32", "collective")
    for label, body, results in (
        ("warp/swap", Body.WARP_SWAP, [values[thread ^ 1] for thread in range(THREADS)]),
        ("block/count", Body.BLOCK_COUNT, [sum(value & 1 for value in values)] * THREADS),
        ("block/reverse", Body.BLOCK_REVERSE, values[::-1]),
    ):
        yield Case(
            f"collective/{label}", function("i32", body, "i32"), [Value("i32", [values])], Result("i32", results)
        )


def refusal_cases() -> Iterator[Case]:
    """Each follows its twin, which differs from it in one thing and is legal."""

    def pair(twin: Case, refusal: str, **changes: object) -> list[Case]:
        return [replace(twin, name=f"{twin.name}/twin"), replace(twin, refusal=refusal, **changes)]  # type: ignore[arg-type]

    def misdeclared(twin: Case, refusal: str, *kinds: Type) -> list[Case]:
        wrong = by_value(twin.name, *kinds)
        return pair(twin, refusal, declared=wrong.function, arguments=wrong.arguments)

    yield from misdeclared(by_value("refusal/size", "f32"), "is f32 .*, but |but its contract has", "f64")
    yield from misdeclared(by_value("refusal/kind", "f32"), "is f32 .*, but |but its contract has", "i32")
    yield from misdeclared(by_value("refusal/count", "i32"), "has 1 parameter|with 2 parameters", "i32", "i32")
    longer = Struct("Triple", (*PAIR.fields, ("z", "f32")))
    yield from misdeclared(by_value("refusal/struct", PAIR), "Pair", longer)
    twin = by_value("refusal/result", "i32")
    yield from pair(twin, "the result of", declared=replace(twin.function, result="f32"))

    own, other = memory("local", "own"), memory("local", "other")
    step = exact("i8", "step")
    twin = summed("refusal/access", function(None, Body.UPDATE, Array(is_mutable=True), "i8"), own, step)
    reads = function("f64", Body.CHECKSUM, Array(), "i8")
    writes = replace(twin.function, result="f64")
    yield from pair(replace(twin, function=writes), "read|const", declared=reads, arguments=[Table(), step])

    twin = summed("refusal/aliasing", function(None, Body.UPDATE, Array(is_mutable=True), Array()), own, other)
    yield from pair(twin, "not to overlap", arguments=[own, own])

    twin = summed("refusal/extent", function("f64", Body.CHECKSUM, Array()), Table())
    longer_array = function("f64", Body.CHECKSUM, Array(count=8))
    yield from pair(twin, "needs", function=longer_array, declared=longer_array)

    count = next(case for case in collective_cases() if case.function.body is Body.BLOCK_COUNT)
    yield from pair(replace(count, name="refusal/divergence"), "thread", diverges=True)


def all_cases() -> list[Case]:
    groups = (scalar_cases, struct_cases, many_cases, pointer_cases, collective_cases, refusal_cases)
    return [case for group in groups for case in group()]
