"""A contract's types as Numba's: a struct is a named tuple by value, and a record in an array."""

import collections
from functools import cache
from typing import Any

from numba.cuda import types

from ferrule_producer.model import Contract, ContractError, Parameter, Type

PREFIXES = {"i": "int", "u": "uint", "f": "float", "bf": "bfloat"}


def scalar_type(contract: Contract, declared: Type) -> Any:
    if declared.scalar == "bool":
        return types.boolean
    prefix = declared.scalar.rstrip("0123456789")
    if prefix not in PREFIXES:
        raise ContractError(contract, f"Numba has no type for {declared.scalar}")
    return getattr(types, f"{PREFIXES[prefix]}{8 * declared.size}")


@cache
def tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)


def value_type(contract: Contract, declared: Type) -> Any:
    if declared.kind == "void":
        return types.void
    if declared.scalar:
        return scalar_type(contract, declared)
    parts = [value_type(contract, part) for _, part in declared.parts()]
    names = tuple(name for name, _, _ in declared.fields)
    return types.BaseTuple.from_types(parts, tuple_class(declared.name, names) if names else None)


def stored_type(contract: Contract, declared: Type) -> Any:
    if declared.scalar:
        return scalar_type(contract, declared)
    if declared.kind == "struct":
        fields = [(name, {"type": stored_type(contract, part), "offset": at}) for name, at, part in declared.fields]
        return types.Record(fields, declared.size, aligned=is_natural(declared))
    shape = []
    while declared.kind == "array" and declared.element:
        shape.append(declared.size // declared.element.size)
        declared = declared.element
    return types.NestedArray(stored_type(contract, declared), tuple(shape))


def natural_alignment(declared: Type) -> int:
    return max(leaf.size for _, leaf in declared.leaves())


def is_natural(declared: Type) -> bool:
    """Whether it is laid out as a tuple of its fields is: neither packed nor over-aligned."""
    end = 0
    for offset, part in declared.parts():
        if offset != end + -end % natural_alignment(part) or not is_natural(part):
            return False
        end = offset + part.size
    return bool(declared.scalar) or declared.size == end + -end % natural_alignment(declared)


def result_type(contract: Contract) -> Any:
    if contract.result.kind == "struct" and not is_natural(contract.result):
        raise ContractError(contract, f"Numba cannot return the packed or over-aligned '{contract.result.name}'")
    return value_type(contract, contract.result)


def value_steps(parameter: Parameter) -> list[str]:
    """Numba passes a tuple as its scalars."""
    if parameter.array or parameter.type.scalar:
        return [parameter.name]
    return [f"field({parameter.name}, {offset})" for offset, _ in parameter.type.leaves()]
