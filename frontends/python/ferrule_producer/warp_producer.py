"""Compiles a Warp kernel to PTX. Its first parameter is the launch's extents, and each array is a struct."""

import ctypes
import functools
import json
import math
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import warp as wp
from warp._src.codegen import Struct

from ferrule_producer.errors import explain
from ferrule_producer.model import Contract, ContractError, Parameter, Target, TypeName, Unit

__all__ = ["LANGUAGE", "compile_function", "explain"]

LANGUAGE = "Warp"
SHAPE, STRIDES, RANK = 16, 32, 48
"""Offsets in an array's struct, which starts with its address and that of its gradient."""


@functools.cache
def compile_module(
    module: Any, _version: bytes, threads: int, target: Target
) -> tuple[str, dict[Any, str], dict[str, int]]:
    """The PTX of all kernels of a Python module, and the name and the dynamic shared memory of each."""
    settings = {"enable_backward": False, "block_dim": threads, "lineinfo": True}
    # Under `ferrule check` the program goes on to use the module.
    with (
        mock.patch.object(wp.config, "log_level", max(wp.config.log_level, wp.LOG_ERROR)),
        mock.patch.dict(module.options, settings),
        tempfile.TemporaryDirectory() as folder,
    ):
        module.mark_modified()
        try:
            (ptx,) = wp.compile_aot_module(module, arch=target.architecture, module_dir=folder, use_ptx=True)
            entries = {
                kernel: kernel.get_mangled_name()
                for kernel in module._get_live_kernels()
                for kernel in [*kernel.overloads.values(), kernel]
                if not kernel.is_generic
            }
        finally:
            module.mark_modified()
        (notes,) = ptx.parent.glob("*.meta")
        return (
            ptx.read_text(encoding="utf-8").rstrip("\0").replace(folder, "warp"),
            entries,
            json.loads(notes.read_bytes()),
        )


def scalar_name(kind: Any) -> str:
    """As a contract spells it. Empty for what is no number."""
    if kind is getattr(wp, "bfloat16", None):
        return "bf16"
    try:
        dtype = np.dtype(wp.dtype_to_numpy(wp.dtype_from_numpy(kind) if kind is bool else kind))
    except TypeError:
        return ""
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def is_array(kind: Any) -> bool:
    return hasattr(kind, "ndim") and type(kind).__name__.lstrip("_").lower().startswith("array")


def is_struct(kind: Any) -> bool:
    return isinstance(kind, Struct)


def fields_of(kind: Any, name: str = "", start: int = 0) -> Iterator[tuple[str, int, Any]]:
    """The name, offset and type of each field of a struct, through nested ones. Any other type is its own one field."""
    if not is_struct(kind):
        yield name, start, kind
        return
    for label, field in kind.vars.items():
        yield from fields_of(field.type, f"{name}_{label}", start + getattr(kind.ctype, label).offset)


def check_struct(contract: Contract, parameter: Parameter, kind: Any) -> None:
    """The contract's struct must have the same numbers at the same offsets."""
    numbers = []
    for _, start, field in fields_of(kind):
        element = "" if hasattr(field, "ndim") else scalar_name(getattr(field, "_wp_scalar_type_", field))
        if not element:
            raise ContractError(
                contract, f"the structs in '{parameter.name}' hold more than numbers, so it cannot be linked"
            )
        size = TypeName(element).as_type().size
        numbers += [(start + index * size, element) for index in range(math.prod(getattr(field, "_shape_", ())))]
    size, found = ctypes.sizeof(kind.ctype), [(offset, leaf.scalar) for offset, leaf in parameter.type.leaves()]
    if (parameter.type.size, found) != (size, numbers):
        wanted = ", ".join(f"{element} at {offset}" for offset, element in numbers)
        raise ContractError(contract, f"each element of '{parameter.name}' is a struct of {size} bytes, with {wanted}")


def array_members(contract: Contract, parameter: Parameter, kind: Any) -> dict[int, str]:
    """An array of vectors or matrices has their extents as its last ones."""
    name, array = parameter.name, parameter.array
    inner = list(getattr(kind.dtype, "_shape_", ()))
    if is_struct(kind.dtype):
        check_struct(contract, parameter, kind.dtype)
        element = parameter.type.scalar
    elif not (element := scalar_name(getattr(kind.dtype, "_wp_scalar_type_", kind.dtype))):
        raise ContractError(contract, f"the elements of '{name}' are of a type that cannot be linked from Warp")
    found = array and (parameter.type.scalar, array.rank, [value for value, _ in array.extents[kind.ndim :]])
    packed = [int(np.prod(inner[axis + 1 :])) for axis in range(len(inner))]
    if array is None or found != (element, kind.ndim + len(inner), inner):
        shape = ", ".join(["?"] * kind.ndim + [str(extent) for extent in inner])
        raise ContractError(contract, f"'{contract.name}' takes '{name}' as {element or parameter.type.name}[{shape}]")
    if not array.dense and [value for value, _ in array.strides[kind.ndim :]] != packed:
        raise ContractError(contract, f"each element of '{name}' must be contiguous")
    members = {0: name, RANK: f"u16({kind.ndim})"}
    for axis in range(kind.ndim):
        members[SHAPE + 4 * axis] = f"i32(extent({name}, {axis}))"
        members[STRIDES + 4 * axis] = f"i32(stride({name}, {axis}) * {parameter.type.size})"
    return members


def members_of(contract: Contract, parameter: Parameter, kind: Any) -> dict[int, str]:
    """The steps that fill a value of this type, by offset."""
    if is_array(kind):
        return array_members(contract, parameter, kind)
    scalar = scalar_name({int: wp.int32, float: wp.float32, bool: wp.bool}.get(kind, kind))
    is_vector = isinstance(kind, type) and issubclass(kind, ctypes.Array)
    if is_vector and not parameter.array and parameter.type.size == ctypes.sizeof(kind):
        if parameter.type.scalar:
            return {0: parameter.name}
        return {offset: f"field({parameter.name}, {offset})" for offset, _ in parameter.type.leaves()}
    if not scalar and not is_vector:
        raise ContractError(contract, f"'{parameter.name}' is of a type that cannot be linked from Warp")
    if parameter.array or parameter.type.scalar != scalar or is_vector:
        wanted = f"a struct of {ctypes.sizeof(kind)} bytes" if is_vector else scalar
        raise ContractError(contract, f"'{contract.name}' takes '{parameter.name}' as {wanted}")
    return {0: parameter.name}


def step_for(contract: Contract, parameters: dict[str, Parameter], label: str, kind: Any) -> str:
    members = [
        f"{start + offset}: {step}"
        for name, start, field in fields_of(kind, label)
        for offset, step in members_of(contract, parameters[name], field).items()
    ]
    # Warp's 16-bit floats are structs too.
    if is_struct(kind) or is_array(kind) or parameters[label].type.scalar in ("f16", "bf16"):
        return "{" + ", ".join(members) + "}"
    return parameters[label].name


def product(factors: list[str]) -> str:
    return " * ".join(f"({factor})" for factor in factors) or "1"


def launch_extents(contract: Contract) -> list[str]:
    if "dim" not in contract.options:
        raise ContractError(
            contract, f"give wp.launch's extents for '{contract.name}', as in: option dim = \"rows, n\""
        )
    extents, depth = [""], 0
    for letter in str(contract.options["dim"]):
        depth += (letter == "(") - (letter == ")")
        if letter == "," and depth == 0:
            extents.append("")
        else:
            extents[-1] += letter
    return extents


def bounds_step(extents: list[str], rank: int) -> str:
    """Extents beyond those of `wp.tid()` repeat each index, as for a block that shares one tile."""
    shape = [f"{4 * axis}: u32({extent})" for axis, extent in enumerate([*extents, *["1"] * rank][:rank])]
    size = (4 * rank + 7) // 8 * 8
    return (
        "{"
        + ", ".join([*shape, f"{size}: u64({product(extents)})", f"{size + 8}: u64({product(extents[rank:])})"])
        + "}"
    )


def compile_function(kernel: Any, contract: Contract, target: Target) -> list[Unit]:
    if not contract.is_kernel or kernel.is_generic:
        raise ContractError(contract, f"'{contract.name}' must be a kernel whose parameters have concrete types")
    contract.check_options(LANGUAGE, ["dim"])
    if contract.block is not None and contract.block[1:] != [1, 1]:
        raise ContractError(contract, f"the block of '{contract.name}' must be one constant")
    threads = contract.block[0] if contract.block else kernel.module.options["block_dim"]
    # A parameter may be there only to give the launch's extents.
    in_dim = re.findall(r"\w+", str(contract.options.get("dim")))
    names = [name for argument in kernel.adj.args for name, _, _ in fields_of(argument.type, argument.label)]
    if len(set(names)) != len(names):
        raise ContractError(contract, f"'{contract.name}' takes ({', '.join(names)}), and two of those have one name")
    own = [each for each in contract.parameters if each.array or each.name in names or each.name not in in_dim]
    parameters = dict(zip(names, replace(contract, parameters=own).passed_parameters(names), strict=True))
    steps = [step_for(contract, parameters, argument.label, argument.type) for argument in kernel.adj.args]
    extents = launch_extents(contract)

    ptx, entries, notes = compile_module(kernel.module, kernel.module.get_module_hash(), threads, target)
    entry = f"{entries[kernel]}_cuda_kernel_forward"
    recipe = ", ".join([bounds_step(extents, max(kernel.adj.kernel_dim, 1)), *steps])
    unit = Unit(
        LANGUAGE, contract.symbol, ptx.replace(entry, contract.symbol), {contract.symbol: recipe}, [str(threads)]
    )
    unit.grid, unit.shared = [f"ceil_div({product(extents)}, {threads})"], notes[f"{entry}_smem_bytes"]
    return [unit]
