"""What a case is: a function, a way to call it, and what must come of that."""

from dataclasses import dataclass, field
from enum import Enum

from ferrule_conformance.values import Type


class Shape(Enum):
    """How an array of f32 is passed. Each value is the template for such a parameter, if it is only read."""

    FIXED = "array"
    SLICE = "slice"
    STRIDED = "strided_slice"


@dataclass(frozen=True)
class Array:
    shape: Shape = Shape.FIXED
    count: int = 4
    is_mutable: bool = False

    @property
    def template(self) -> str:
        return "mutable_" * self.is_mutable + self.shape.value


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type | Array


class Body(Enum):
    """What a function does."""

    LAST = "returns its last argument, converted to the type of its result"
    CHECKSUM = "returns a weighted sum of all the numbers in its arguments"
    BUILD = "returns a struct of its arguments"
    UPDATE = "adds a multiple of the checksum of its other arguments to each element of its first"
    WARP_SWAP = "returns the argument of the lane whose number differs in the lowest bit"
    BLOCK_COUNT = "returns how many threads of the block pass an odd number"
    BLOCK_REVERSE = "returns the argument of the thread that mirrors this one in the block"


@dataclass(frozen=True)
class Function:
    parameters: tuple[Parameter, ...]
    result: Type | None
    body: Body


@dataclass(frozen=True)
class Value:
    """An argument by value: for each of its scalars, the bits in each thread."""

    type: Type
    columns: list[list[int]]


@dataclass(frozen=True)
class Memory:
    """An array of f32 that is each thread's own: for each element, the bits in each thread."""

    space: str
    columns: list[list[int]]


@dataclass(frozen=True)
class Table:
    """The array TABLE, which all threads share and may only read."""

    space: str = "global"


TABLE = [1.5, -2.25, 1024.0, 7.75]


@dataclass(frozen=True)
class Uniform:
    """A number that a launch gives its kernel."""

    type: str
    bits: int


@dataclass(frozen=True)
class Matrix:
    """An array of f32 whose extents and strides are known only at the launch: for each column, the bits in each row."""

    columns: list[list[int]]


Argument = Value | Memory | Table | Uniform | Matrix


@dataclass(frozen=True)
class Result:
    """What each thread stores: the function's result as this type, or the checksum of a struct or an updated array."""

    type: str
    bits: list[int]
    any_nan: bool = False
    """A conversion need not keep the bits of a NaN."""


@dataclass(frozen=True)
class Case:
    name: str
    function: Function
    arguments: list[Argument]
    """One that is listed twice is the same array."""
    result: Result
    declared: Function | None = None
    """How the caller declares the function, where that differs."""
    refusal: str | None = None
    """A regular expression for the error that must come in place of the result."""
    diverges: bool = field(default=False)
    """Only some threads make the call."""
    overruns: bool = False
    """Each thread reads past the end of its row, and so the last one past the end of the array."""

    @property
    def is_launch(self) -> bool:
        return self.name.startswith("launch/")

    @property
    def symbol(self) -> str:
        return self.name.replace("/", "_")

    @property
    def as_declared(self) -> Function:
        return self.declared or self.function
