"""What the linker and the producers tell each other."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Target:
    architecture: int
    suffix: str
    portable_shared: int
    """The shared memory of a block, in bytes, on the GPU with the least of all that the architecture admits."""
    ptx_version: int
    toolkit: str
    cache: str
    """Empty if nothing is to be cached."""

    @property
    def name(self) -> str:
        return f"sm_{self.architecture}{self.suffix}"

    @staticmethod
    def parse(words: list[str]) -> "Target":
        architecture, suffix, portable_shared, ptx_version, toolkit, cache = words
        return Target(int(architecture), suffix, int(portable_shared), int(ptx_version), toolkit, cache)


@dataclass(frozen=True)
class Type:
    kind: str
    size: int
    scalar: str = ""
    name: str = ""
    element: "Type | None" = None
    fields: tuple[tuple[str, int, "Type"], ...] = ()

    @staticmethod
    def parse(note: Json) -> "Type":
        element = Type.parse(note["element"]) if "element" in note else None
        fields = tuple((part["name"], part["offset"], Type.parse(part["type"])) for part in note.get("fields", ()))
        # A contract's `ptr` carries no rights, so Python sees it as a number.
        scalar = "u64" if note["kind"] == "pointer" else note.get("scalar", "")
        return Type(note["kind"], note["size"], scalar, note.get("name", ""), element, fields)

    @property
    def is_integer(self) -> bool:
        return self.scalar.startswith(("i", "u"))

    def parts(self) -> list[tuple[int, "Type"]]:
        """The offset and type of each field of a struct, or of each element of an array."""
        if self.kind == "array" and self.element:
            return [(offset, self.element) for offset in range(0, self.size, self.element.size)]
        return [(offset, part) for _, offset, part in self.fields]

    def leaves(self, start: int = 0) -> Iterator[tuple[int, "Type"]]:
        if self.scalar:
            yield start, self
        for offset, part in self.parts():
            yield from part.leaves(start + offset)


@dataclass(frozen=True)
class Array:
    rank: int
    dense: bool
    shape_known: bool
    extents: list[tuple[int | None, int]]
    """Each as its value, if that is a constant, and a number that it is a multiple of."""
    strides: list[tuple[int | None, int]]
    """Empty if it is dense."""
    alignment: int
    read_only: bool
    absent: bool


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type
    array: Array | None
    multiple_of_16: bool
    is_one: bool
    sizes_an_array: bool


class TypeName(str):
    """A constant that is a type."""

    def as_type(self) -> Type:
        bits = re.search(r"\d+", self)
        return Type("scalar", int(bits[0]) // 8 if bits else 1, self)


def parse_constants(note: Json) -> dict[str, object]:
    readers: dict[str, Callable[[str], object]] = {
        "integer": int,
        "boolean": lambda text: text == "true",
        "float": float,
        "string": str,
        "type": TypeName,
        "none": lambda _: None,
    }
    return {name: readers[kind](text) for name, (kind, text) in note.items()}


@dataclass(frozen=True)
class Contract:
    name: str
    function: str
    """What the Python code calls it."""
    symbol: str
    """What its PTX is to call it."""
    variant: str
    is_kernel: bool
    location: Json
    parameters: list[Parameter]
    result: Type
    constants: dict[str, object]
    options: dict[str, object]
    block: list[int] | None
    """Empty if it is known only at launch."""
    states_cluster: bool
    states_shared: bool

    @staticmethod
    def parse(note: Json) -> "Contract":
        parameters = [
            Parameter(
                entry["name"],
                Type.parse(entry["type"]),
                Array(**entry["array"]) if "array" in entry else None,
                entry["multiple_of_16"],
                entry["is_one"],
                entry["sizes_an_array"],
            )
            for entry in note["parameters"]
        ]
        return Contract(
            note["name"],
            note["function"],
            note["symbol"],
            note["variant"],
            note["kernel"],
            note["location"],
            parameters,
            Type.parse(note["result"]),
            parse_constants(note["constants"]),
            parse_constants(note["options"]),
            note.get("block"),
            note["states_cluster"],
            note["states_shared"],
        )

    def check_options(self, language: str, known: list[str]) -> None:
        for name in sorted(self.options.keys() - known):
            raise ContractError(self, f"{language} has no option '{name}' for '{self.name}'; it has {', '.join(known)}")

    def passed_parameters(self, names: list[str]) -> list[Parameter]:
        """Where an array carries its shape, a function need not take the integers that the contract has for that."""
        by_name = {parameter.name: parameter for parameter in self.parameters}
        if by_name.keys() >= set(names) and all(by_name[name].sizes_an_array for name in by_name.keys() - names):
            return [by_name[name] for name in names]
        return list(self.match_parameters(names, set(names)).values())

    def match_parameters(self, names: list[str], required: set[str]) -> dict[str, Parameter]:
        """Pairs a Python function's parameters with the contract's: by name, or else by position."""
        ours = {parameter.name: parameter for parameter in self.parameters}
        if required <= ours.keys() <= set(names):
            return {name: ours[name] for name in names if name in ours}
        paired = dict(zip(names, self.parameters, strict=False))
        crossed = any(name in ours and name != parameter.name for name, parameter in paired.items())
        if len(ours) > len(names) or not required <= paired.keys() or crossed:
            raise ContractError(
                self, f"'{self.name}' takes ({', '.join(names)}), but its contract declares ({', '.join(ours)})"
            )
        return paired


class ContractError(Exception):
    """The contract does not fit the function, or asks for what its producer cannot do."""

    def __init__(self, contract: Contract, message: str) -> None:
        super().__init__(message)
        self.contract = contract


@dataclass
class Unit:
    language: str
    name: str
    """Empty for support code."""
    ptx: str
    recipes: dict[str, str] = field(default_factory=dict)
    block: list[str] = field(default_factory=list)
    """Expressions. This and the grid serve where the contract has none."""
    shared: int | None = None
    tuning: dict[str, int] = field(default_factory=dict)
    """The options that it was compiled with, where the contract may say otherwise."""
    grid: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    """What the producer's own launcher would check."""
    is_for_one_chip: bool = False
    fallback_of: str = ""
    """The symbol of the body that this one replaces on GPUs that cannot run it."""
