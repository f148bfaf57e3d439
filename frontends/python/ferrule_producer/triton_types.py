"""The type that Triton gives each parameter, and the recipe step that passes a value of that type.

An annotation wins, as in Triton. Otherwise the contract gives the type, or a value does as under Triton's JIT.
"""

import ast
import copy
from typing import Any, NamedTuple

import triton.language as tl
from triton.runtime.jit import mangle_type

from ferrule_producer.model import Contract, ContractError, Parameter, Type

SPELLINGS = {"f8e4m3": "fp8e4nv", "f8e5m2": "fp8e5", "f16": "fp16", "f32": "fp32", "f64": "fp64", "bool": "u1"}
INTEGERS = {f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)}


class Passed(NamedTuple):
    parameter: Parameter
    type: str
    step: str


def type_name(contract: Contract, declared: Type, is_array: bool = False) -> str:
    if not declared.scalar:
        raise ContractError(contract, f"Triton has no type for '{declared.name or declared.kind}'")
    return "*" * is_array + SPELLINGS.get(declared.scalar, declared.scalar)


def mismatch(contract: Contract, theirs: Any, given: str) -> ContractError:
    annotated = tl.str_to_ty(theirs.annotation_type, None)
    return ContractError(
        contract, f"'{contract.name}' annotates '{theirs.name}' as {annotated}, but its contract gives it {given}"
    )


def pass_argument(contract: Contract, theirs: Any, ours: Parameter) -> Passed:
    stated, wanted = type_name(contract, ours.type, ours.array is not None), theirs.annotation_type
    if not wanted or wanted == stated:
        is_const = ours.array is not None and theirs.is_const
        return Passed(ours, stated.replace("*", "*k") if is_const else stated, ours.name)
    if wanted.startswith("*") and (ours.array or stated in ("i64", "u64")):
        return Passed(ours, wanted, ours.name)
    if wanted in INTEGERS and stated in INTEGERS:
        # A launch is refused if the value does not fit.
        return Passed(ours, wanted, f"{wanted}({ours.name})")
    raise mismatch(contract, theirs, f"as {'an array of ' * bool(ours.array)}{ours.type.scalar}")


class TypedConstant:
    """The value of a parameter that is no `tl.constexpr`, such as its default.

    A plain constant would have Python's arithmetic, which never wraps, and rounds -7 // 2 down. So this one is compiled
    in as a function, and `with_typed_constants` makes the kernel start with `name = name()`.
    """

    __triton_builtin__ = True

    def __init__(self, value: float, type_name: str) -> None:
        self.value = value
        self.dtype = tl.str_to_ty(type_name, None)

    def __call__(self, _semantic: Any = None) -> Any:
        if self.dtype.is_ptr():
            return _semantic.cast(_semantic.scalar_constant(self.value, tl.int64), self.dtype)
        return _semantic.scalar_constant(self.value, self.dtype)


def type_constant(contract: Contract, theirs: Any, value: object) -> object:
    """As Triton's JIT would see this argument. It takes None, a string, a type or a function for a `tl.constexpr`."""
    wanted = theirs.annotation_type
    if value is None and wanted.startswith("*"):
        return TypedConstant(0, wanted)
    if isinstance(value, tuple):
        raise ContractError(contract, f"'{theirs.name}' of '{contract.name}' is a tuple, so it must be a tl.constexpr")
    if not isinstance(value, int | float):
        return value
    if isinstance(value, float) and wanted and not wanted.startswith(("fp", "bf")):
        raise mismatch(contract, theirs, f"the value {value}")
    wanted = wanted or mangle_type(value, not theirs.do_not_specialize)
    return value if wanted == "constexpr" else TypedConstant(value, wanted)


def with_typed_constants(kernel: Any, constants: dict[str, object]) -> Any:
    names = [name for name, value in constants.items() if isinstance(value, TypedConstant)]
    if not names:
        return kernel
    tree = kernel.parse()
    tree.body[0].body[:0] = ast.parse("; ".join(f"{name} = {name}()" for name in names)).body
    changed = copy.copy(kernel)
    changed.parse = lambda: copy.deepcopy(tree)
    return changed
