from collections.abc import Sequence
from typing import Any, TypedDict, overload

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
    def to_json(self) -> bytes: ...

class _Parameter(TypedDict):
    name: str
    text: str
    element: str
    is_array: bool
    is_written: bool
    is_optional: bool
    is_derived: bool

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

def synchronize() -> None: ...
def synchronize_stream(stream: int, /) -> None: ...
