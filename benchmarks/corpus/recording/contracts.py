"""Writes one launch as a contract that admits that launch alone: every size, stride and integer is a constant."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion")


class InexpressibleError(Exception):
    """The contract language has no words for an argument."""


@dataclass(frozen=True)
class Array:
    type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int
    block_shape: tuple[int, ...] = ()  # if it is passed as a tensor descriptor


@dataclass(frozen=True)
class Scalar:
    type: str
    value: int | float


class TypeName(str):
    """A constant that is a type, such as f32."""


def constant(name: str, value: object) -> str:
    match value:
        case None:
            return "none"
        case bool():
            return str(value).lower()
        case TypeName() | int():
            return str(value)
        case float() if math.isfinite(value):
            return repr(value)
        case str():
            return json.dumps(value)
    raise InexpressibleError(f"'{name}' is a {type(value).__name__} that no contract can state")


def listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))


def array_type(array: Array) -> str:
    """It states no access, which the linker infers."""
    shape, strides = array.shape or (1,), array.strides or (1,)
    is_dense = all(extent == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis, extent in enumerate(shape))
    layout = "" if is_dense else f" strides [{listed(strides)}]"
    return f"{array.type}[{listed(shape)}]{layout}{' align 16' if array.address % 16 == 0 else ''}"


def write_contract(
    kernel: str, arguments: Mapping[str, object], options: Mapping[str, object], grid: Sequence[int]
) -> str:
    """An argument that is no `Array` or `Scalar` is compiled in."""
    parameters, clauses = [], [f"grid {listed(grid)}"]
    arrays: dict[Array, str] = {}
    for name, value in arguments.items():
        if isinstance(value, Array):
            parameters.append(f"{name}: {array_type(value)}")
            if (earlier := arrays.setdefault(value, name)) != name:
                clauses.append(f"inplace {earlier}, {name}")
            if value.block_shape:
                clauses.append(f'option {name}_descriptor = "{listed(value.block_shape)}"')
        elif isinstance(value, Scalar):
            parameters.append(f"{name}: {value.type}")
            if isinstance(value.value, int):
                # Triton's specialiser is told of a multiple of 16 in just this form, as its JIT would see it.
                aligned = f" && {name} % 16 == 0" if value.value % 16 == 0 and value.type != "bool" else ""
                clauses.append(f"requires {name} == {int(value.value)}{aligned}")
        else:
            clauses.append(f"const {name} = {constant(name, value)}")
    for name in OPTIONS:
        if options.get(name) is not None and name not in arguments and (name, options[name]) != ("num_ctas", 1):
            clauses.append(f"option {name} = {constant(name, options[name])}")
    return f"kernel {kernel}({', '.join(parameters)})\n" + "".join(f"  {clause}\n" for clause in clauses)
