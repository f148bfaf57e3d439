"""What the linker and the producers tell each other."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Target:
    architecture: int
    suffix: str
    ptx_version: int
    toolkit: str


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
    read_only: bool


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type
    array: Array | None
    multiple_of_16: bool
    sizes_an_array: bool


@dataclass(frozen=True)
class Contract:
    name: str
    is_kernel: bool
    location: Json
    parameters: list[Parameter]
    result: Type
    constants: dict[str, int]
    block: list[int] | None
    """Empty if it is known only at launch."""

    @staticmethod
    def parse(note: Json) -> "Contract":
        parameters = [
            Parameter(
                entry["name"],
                Type.parse(entry["type"]),
                Array(**entry["array"]) if "array" in entry else None,
                entry["multiple_of_16"],
                entry["sizes_an_array"],
            )
            for entry in note["parameters"]
        ]
        constants = {name: int(value) for name, value in note["constants"].items()}
        result = Type.parse(note["result"])
        return Contract(
            note["name"], note["kernel"], note["location"], parameters, result, constants, note.get("block")
        )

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
    threads: int | None = None
    shared: int | None = None
