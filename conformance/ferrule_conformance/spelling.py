"""Types, expressions and contracts of the cases, in one frontend's words."""

from collections.abc import Iterable, Iterator

from ferrule_conformance.manifest import Frontend
from ferrule_conformance.model import TABLE, Array, Body, Function, Parameter, Shape
from ferrule_conformance.values import THREADS, Lanes, Struct, Type, structs_in

Typed = tuple[str, str]
"""An expression, and its scalar type."""

SPELLED_TABLE = ", ".join(map(str, TABLE))
COLLECTIVES = {Body.WARP_SWAP: "warp", Body.BLOCK_COUNT: f"block {THREADS}", Body.BLOCK_REVERSE: f"block {THREADS}"}
CONVERTS_THROUGH = {"bool": "u8", "f8e4m3": "f32", "f8e5m2": "f32", "f16": "f32", "bf16": "f32"}
"""Many languages convert these to only one other type."""


def structs_of(functions: Iterable[Function]) -> list[Struct]:
    kinds = (kind for each in functions for kind in (each.result, *(entry.type for entry in each.parameters)))
    return list(dict.fromkeys(found for kind in kinds if not isinstance(kind, Array) for found in structs_in(kind)))


def contract_type(kind: Type | Lanes) -> str:
    if isinstance(kind, Lanes):
        return f"{kind.element}[{kind.count}]"
    return kind.name if isinstance(kind, Struct) else kind


def struct_contract(kind: Struct) -> str:
    fields = ", ".join(f"{name}: {contract_type(part)}" for name, part in kind.fields)
    return f"struct {kind.name}{f' align {kind.align}' if kind.align else ''} {{ {fields} }}"


def device_contract(symbol: str, function: Function) -> str:
    parameters, clauses = [], []
    for entry in function.parameters:
        name, kind = entry.name, entry.type
        if not isinstance(kind, Array):
            parameters.append(f"{name}: {contract_type(kind)}")
            continue
        array = f"{name}: {'mut' if kind.is_mutable else 'read'} f32"
        if kind.shape is Shape.FIXED:
            parameters.append(f"{array}[{kind.count}]")
            continue
        strides = f" strides [{name}_stride]" * (kind.shape is Shape.STRIDED)
        parameters += [f"{array}[{name}_size]{strides}", f"{name}_size: u64", *[f"{name}_stride: i64"] * bool(strides)]
        clauses.append(f"requires {name}_size >= {kind.count}")
    if function.body in COLLECTIVES:
        clauses.append(f"collective {COLLECTIVES[function.body]}")
    result = f" -> {contract_type(function.result)}" if function.result else ""
    return "\n  ".join([f"device {symbol}({', '.join(parameters)}){result}", *clauses])


class Speller:
    def __init__(self, frontend: Frontend) -> None:
        self.frontend = frontend
        self.say = frontend.say

    def type(self, kind: Type | None) -> str:
        if kind is None:
            return self.say("void")
        return kind.name if isinstance(kind, Struct) else self.frontend.scalar(kind)

    def file(self, functions: list[Function], parts: list[str]) -> str:
        structs = [self.struct(kind) for kind in structs_of(functions)]
        return "\n\n".join(part for part in (self.say("prelude", table=SPELLED_TABLE), *structs, *parts) if part) + "\n"

    def struct(self, kind: Struct) -> str:
        fields = "\n".join(
            self.say("array_field", name=name, type=self.type(part.element), count=part.count)
            if isinstance(part, Lanes)
            else self.say("field", name=name, type=self.type(part))
            for name, part in kind.fields
        )
        if kind.align:
            return self.say("aligned_struct", name=kind.name, fields=fields, align=kind.align)
        return self.say("struct", name=kind.name, fields=fields)

    def parameter(self, entry: Parameter, is_import: bool) -> str:
        if isinstance(entry.type, Array):
            template = entry.type.template
            if is_import and f"declared_{template}" in self.frontend.syntax:
                template = f"declared_{template}"
            return self.say(template, name=entry.name, type=self.type("f32"), count=entry.type.count)
        return self.say("parameter", name=entry.name, type=self.type(entry.type))

    def signature(self, symbol: str, function: Function, is_import: bool = False) -> dict[str, str]:
        return {
            "name": symbol,
            "parameters": ", ".join(self.parameter(entry, is_import) for entry in function.parameters),
            "types": ", ".join(
                self.type(each.type) for each in function.parameters if not isinstance(each.type, Array)
            ),
            "result": self.type(function.result),
            "contract": device_contract(symbol, function),
        }

    def convert(self, value: str, given: str, wanted: str) -> str:
        if given == wanted:
            return value
        if wanted == "bool":
            return self.say("nonzero", value=value)
        if (step := CONVERTS_THROUGH.get(given, wanted)) != wanted:
            return self.convert(self.convert(value, given, step), step, wanted)
        return self.say("cast", value=value, type=self.type(wanted))

    def weigh(self, value: Typed, weight: int) -> str:
        return self.say("multiply", left=self.convert(*value, "f64"), right=f"{weight}.0")

    def checksum(self, values: Iterable[Typed]) -> str:
        terms = [self.weigh(value, 2 * index + 1) for index, value in enumerate(values)]
        # As a balanced tree, since some parsers limit nesting.
        while len(terms) > 1:
            pairs = [self.say("add", left=a, right=b) for a, b in zip(terms[::2], terms[1::2], strict=False)]
            terms = pairs + terms[2 * len(pairs) :]
        return terms[0]

    def scalars_of(self, value: str, kind: Type | Lanes) -> Iterator[Typed]:
        if isinstance(kind, Struct):
            for name, part in kind.fields:
                yield from self.scalars_of(self.say("member", value=value, name=name), part)
        elif isinstance(kind, Lanes):
            yield from ((self.say("lane", array=value, index=index), kind.element) for index in range(kind.count))
        else:
            yield value, kind

    def construct(self, kind: Type | Lanes, scalars: Iterator[str]) -> str:
        if isinstance(kind, Struct):
            parts = [
                self.say("initializer", name=name, value=self.construct(part, scalars)) for name, part in kind.fields
            ]
            return self.say("construct", type=kind.name, values=", ".join(parts))
        if isinstance(kind, Lanes):
            return self.say("construct_array", values=", ".join(next(scalars) for _ in range(kind.count)))
        return next(scalars)
