"""A launch's arguments, for the heuristics, hooks and pruning functions that Triton calls with them.

At a link only the constants have values. Each other argument is a placeholder, which tells what the contract does, and
raises on any other use. So a function that returns has not depended on the launch.
"""

import importlib
import sys
from typing import Any, NoReturn

from ferrule_producer.model import Parameter

TORCH_TYPES = {
    "bool": "bool",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class UnknownError(BaseException):
    """Something has used what only a launch knows. It is no `Exception`, so that the user's code does not catch it."""


def unknown(*_: object) -> NoReturn:
    raise UnknownError


class Placeholder:
    def __init__(self, parameter: Parameter) -> None:
        vars(self)["parameter"] = parameter

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """`isinstance` asks for this."""
        if self.parameter.array:
            return getattr(sys.modules.get("torch"), "Tensor", Placeholder)
        return {"bool": bool}.get(self.parameter.type.scalar, int if self.parameter.type.is_integer else float)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and self.parameter.array and "torch" in sys.modules:
            return getattr(sys.modules["torch"], TORCH_TYPES[self.parameter.type.scalar])
        raise UnknownError

    def __eq__(self, other: object) -> bool:
        return False if other is None else unknown()

    def __setattr__(self, name: str, value: Any) -> None:
        raise UnknownError

    # Python would answer these itself. The other operators raise a TypeError.
    __bool__ = __hash__ = __repr__ = unknown


class Descriptor(Placeholder):
    """A `TensorDescriptor` from the host. A config's hook may set its block shape."""

    def __init__(self, parameter: Parameter, is_gluon: bool) -> None:
        vars(self).update(parameter=parameter, is_gluon=is_gluon)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        home = "triton.experimental.gluon.nvidia.hopper" if self.is_gluon else "triton.tools.tensor_descriptor"
        return importlib.import_module(home).TensorDescriptor

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[name] = list(value) if name == "block_shape" else unknown()
