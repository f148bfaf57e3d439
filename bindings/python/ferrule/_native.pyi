from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypedDict, overload

class Type:
    @staticmethod
    def scalar(name: str, /) -> Type: ...
    @staticmethod
    def array(element: Type, count: int, /) -> Type: ...
    @staticmethod
    def struct(name: str, fields: Sequence[tuple[str, Type, int]], size: int, /) -> Type: ...

class Interface:
    HOST: Interface
    CUDA: Interface
    BOTH: Interface

class ForeignArray:
    @overload
    def __init__(
        self,
        address: int,
        element: Type,
        shape: Sequence[int],
        strides: Sequence[int],
        is_writable: bool,
        interface: Interface,
        stream: int | None,
        owner: object,
        /,
    ) -> None: ...
    @overload
    def __init__(self, capsule: object, is_writable: bool, stream: int, is_current: bool, /) -> None: ...

class LoadedModule:
    def __init__(self, contents: bytes, name: bytes, /) -> None: ...
    def kernel_names(self) -> list[str]: ...
    def encode(self) -> bytes: ...
    def to_json(self) -> bytes: ...

class _Parameter(TypedDict):
    name: str
    text: str
    element: str
    is_array: bool
    is_written: bool
    is_optional: bool
    is_derived: bool

# A constant, a name, or an operator's spelling and then its operands.
_Expression: TypeAlias = int | str | tuple[Any, ...]

class _Array(TypedDict):
    element: str | None
    """None for a struct."""
    access: str
    extents: tuple[_Expression | None, ...]
    strides: tuple[_Expression | None, ...]
    flattens: bool

# The arrays by name, and the conditions.
_Body: TypeAlias = tuple[dict[str, _Array], tuple[_Expression, ...]]

class Launcher:
    @overload
    def __init__(self, module: LoadedModule, name: str, bodies: Sequence[int], slots: Sequence[int], /) -> None: ...
    @overload
    def __init__(
        self,
        module: LoadedModule,
        name: str,
        device: str | None,
        stream: int | None,
        grid: int | None,
        block: int | None,
        shared: int | None,
        checked: bool | None,
        /,
    ) -> None: ...
    def __call__(self, /, *arguments: object, **keywords: object) -> Any: ...
    def _contract(self) -> str: ...
    def _parameters(self) -> list[_Parameter]: ...
    def _bodies(self) -> list[_Body]: ...
    def _slot(self, name: str, /) -> int: ...

class TensorFactory:
    def __init__(self, allocate: Callable[[], Any], is_zeroed: bool, /) -> None: ...
    def __call__(self) -> Any: ...

class OperatorBackend:
    def __init__(
        self,
        kernel: Launcher,
        input_slots: Sequence[int],
        result_slots: Sequence[int],
        size_positions: Sequence[int],
        plan: Callable[..., tuple[Callable[..., Any], ...]] | None,
        relaunch: Callable[..., None] | None,
        /,
    ) -> None: ...
    def __call__(self, /, *arguments: object) -> Any: ...

class AutogradShortcut:
    def __init__(
        self, backend: OperatorBackend, leads_to_backend: Callable[..., bool], record: Callable[..., Any], /
    ) -> None: ...
    def __call__(self, /, *arguments: object) -> Any: ...

class Source:
    NONE: Source
    SIGNED: Source
    UNSIGNED: Source
    REAL: Source
    OPERAND: Source
    RESULT: Source
    SCALAR_OPERAND: Source
    def __int__(self) -> int: ...

def register_for_xla(number: int, kernel: Launcher, /) -> None: ...
def xla_handler(is_for_gpu: bool, /) -> object: ...
def synchronize() -> None: ...
def synchronize_stream(stream: int, /) -> None: ...
