"""What is recorded of a launch."""

import math
from dataclasses import dataclass, field

from ferrule.check.expressions import Expression

INDUCTOR = "torch._inductor"
"""The module of each kernel that `torch.compile` has generated."""


@dataclass(frozen=True, order=True)
class Place:
    file: str
    line: int


@dataclass(frozen=True, order=True)
class Kernel:
    """A function, as the program has defined it."""

    name: str
    module: str
    language: str
    place: Place
    source: str
    """A hash of its code, and of what that uses."""

    @property
    def sees_shapes(self) -> bool:
        """Its arrays come with their extents and strides."""
        return self.language not in ("Triton", "Gluon", "CUDA C++")

    @property
    def has_own_block(self) -> bool:
        """Its compiler chooses the block and the shared memory."""
        return self.language in ("Triton", "Gluon")


@dataclass(frozen=True)
class Code:
    """What a kernel was compiled to."""

    ptx: str
    """A hash, which names the file in the recording."""
    entry: str
    architecture: str
    recipe: tuple[str, ...]
    options: tuple[tuple[str, str], ...] = ()
    cluster: int = 1
    is_cooperative: bool = False
    requirements: tuple[str, ...] = ()
    """What it was compiled for, as conditions of a contract."""


def size_of(element: str) -> int:
    return 1 if element in ("bool", "f8e4m3", "f8e5m2") else int(element.lstrip("bfiu")) // 8


@dataclass(frozen=True)
class Array:
    name: str
    type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_aligned: bool
    """To 16 bytes."""
    storage: int
    """The arrays of a launch that are views of one allocation have the same number."""
    offset: int
    storage_bytes: int
    block_shape: tuple[int, ...] = ()
    """If it is passed as a tensor descriptor."""
    overlaps: tuple[str, ...] = ()
    """The earlier arrays of the launch that it may share elements with, or that it is."""

    def is_dense(self) -> bool:
        return all(
            extent == 1 or stride == math.prod(self.shape[axis + 1 :])
            for axis, (extent, stride) in enumerate(zip(self.shape, self.strides, strict=True))
        )

    def fills_storage(self) -> bool:
        return self.is_dense() and math.prod(self.shape) * size_of(self.type) == self.storage_bytes

    def view(self) -> tuple[object, ...]:
        return self.storage, self.offset, self.type, self.shape, self.strides


@dataclass(frozen=True)
class Scalar:
    name: str
    type: str
    value: int | None
    """None for a float, on which no contract depends."""
    is_multiple_of_16: bool = False
    is_compiled_in: bool = False


@dataclass(frozen=True)
class Constant:
    name: str
    text: str
    """As a `const` clause has it."""
    is_tuned: bool = False

    @property
    def value(self) -> int | None:
        return int(self.text) if self.text.removeprefix("-").isdecimal() else {"true": 1, "false": 0}.get(self.text)

    @property
    def is_flag(self) -> bool:
        return self.text in ("true", "false")


Argument = Array | Scalar | Constant


@dataclass
class Hints:
    """How the launching function has computed the launch, as far as its source shows."""

    arguments: dict[str, Expression] = field(default_factory=dict)
    extents: dict[str, list[Expression | None]] = field(default_factory=dict)
    """Of the arrays that it has allocated."""
    dense: list[str] = field(default_factory=list)
    """The arrays that it has made contiguous."""
    shape: list[Expression | None] = field(default_factory=list)
    """As in `Launch.shape`."""
    facts: list[Expression] = field(default_factory=list)
    """What it has asserted or tested on the way."""
    variables: dict[str, Expression] = field(default_factory=dict)
    unknowns: dict[str, int] = field(default_factory=dict)
    literals: list[str] = field(default_factory=list)
    """Those of the unknowns that are written in the source as numbers."""


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    code: Code
    arguments: tuple[Argument, ...]
    shape: tuple[int, ...]
    """The three sizes of the grid, the three of the block, and the bytes of dynamic shared memory."""
    site: Place
    tuning_key: tuple[str, ...] = ()
    """The parameters by which an autotuner has chosen the code."""
    is_pruned: bool = False
    """The autotuner has ruled configs out for these arguments, so this one may not suit others."""
    test: str = field(default="", compare=False)
    hints: Hints = field(default_factory=Hints, compare=False)

    @property
    def arrays(self) -> list[Array]:
        return [each for each in self.arguments if isinstance(each, Array)]

    @property
    def scalars(self) -> list[Scalar]:
        return [each for each in self.arguments if isinstance(each, Scalar)]

    @property
    def constants(self) -> list[Constant]:
        return [each for each in self.arguments if isinstance(each, Constant)]

    def integers(self) -> dict[str, int]:
        numbers: list[Scalar | Constant] = [*self.scalars, *self.constants]
        return {each.name: each.value for each in numbers if each.value is not None}

    def aliases(self) -> list[tuple[str, str]]:
        """The pairs of parameters that were given the very same array."""
        arrays = self.arrays
        return [(a.name, b.name) for at, b in enumerate(arrays) for a in arrays[:at] if a.view() == b.view()]

    def overlaps(self) -> list[tuple[Array, Array]]:
        """The pairs that may share elements, and are not the very same array. No contract admits these."""
        arrays = self.arrays
        return [(a, b) for b in arrays for a in arrays if a.name in b.overlaps and a.view() != b.view()]

    def variant(self) -> tuple[object, ...]:
        """What the launches that share one body have in common."""
        return self.code, *(each if isinstance(each, Constant) else each.type for each in self.arguments)


@dataclass(frozen=True)
class Incident:
    """What the recorder has to tell, other than a launch."""

    kind: str
    """'fault' if the CPU device has stopped an access, or 'skipped' for a launch that is not recorded."""
    kernel: Kernel
    site: Place
    text: str
    test: str = field(default="", compare=False)
