"""The type that a Triton kernel sees for each parameter.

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
PROMOTIONS = {"i8": "i32", "u8": "i32", "i16": "i32", "u16": "i32", "fp16": "fp32", "bf16": "fp32"}
"""Triton's JIT makes no number narrower than 32 bits."""


class Passed(NamedTuple):
    parameter: Parameter
    type: str
    step: str
    converted_to: str = ""
    """The kernel starts by converting it to this type."""


def type_name(contract: Contract, declared: Type, is_array: bool = False) -> str:
    if not declared.scalar:
        raise ContractError(contract, f"Triton has no type for '{declared.name or declared.kind}'")
    return "*" * is_array + SPELLINGS.get(declared.scalar, declared.scalar)


def is_float(name: str) -> bool:
    return name.startswith(("fp", "bf"))


def mismatch(contract: Contract, theirs: Any, given: str) -> ContractError:
    annotated = tl.str_to_ty(theirs.annotation_type, None)
    return ContractError(
        contract, f"'{contract.name}' annotates '{theirs.name}' as {annotated}, but its contract gives it {given}"
    )


def pass_argument(contract: Contract, theirs: Any, ours: Parameter, promotes: bool) -> Passed:
    stated, wanted = type_name(contract, ours.type, ours.array is not None), theirs.annotation_type
    if not wanted:
        promoted = PROMOTIONS.get(stated, "") if promotes else ""
        return Passed(ours, stated.replace("*", "*k") if theirs.is_const else stated, ours.name, promoted)
    if wanted == stated or (wanted.startswith("*") and (ours.array or stated in ("i64", "u64"))):
        return Passed(ours, wanted, ours.name)
    if wanted in INTEGERS and stated in INTEGERS:
        # A launch is refused if the value does not fit.
        return Passed(ours, wanted, f"{wanted}({ours.name})")
    if ours.array or wanted.startswith("*") or (is_float(stated) and not is_float(wanted)):
        raise mismatch(contract, theirs, f"as {'an array of ' * bool(ours.array)}{ours.type.scalar}")
    return Passed(ours, stated, ours.name, wanted)


class TypedConstant:
    """The value of a parameter that is no `tl.constexpr`, such as its default.

    A plain constant would have Python's arithmetic, which never wraps, and rounds -7 // 2 down. So this one is compiled
    in as a function that makes a scalar, and the kernel starts by calling it.
    """

    __triton_builtin__ = True

    def __init__(self, value: float, type_name: str) -> None:
        self.value = value
        self.dtype = tl.str_to_ty(type_name, None)

    def __call__(self, _semantic: Any = None) -> Any:
        if self.dtype.is_ptr():
            return _semantic.cast(_semantic.scalar_constant(self.value, tl.int64), self.dtype)
        number = float if self.dtype.is_floating() else bool if self.dtype.is_bool() else int
        # `scalar_constant` would drop the sign of a zero.
        return tl.tensor(getattr(_semantic.builder, f"get_{self.dtype.name}")(number(self.value)), self.dtype)


def type_constant(contract: Contract, theirs: Any, value: object) -> object:
    """As Triton's JIT would see this argument. It takes None, a string, a type or a function for a `tl.constexpr`."""
    wanted = theirs.annotation_type
    if value is None and wanted.startswith("*"):
        return TypedConstant(0, wanted)
    if isinstance(value, tuple):
        raise ContractError(contract, f"'{theirs.name}' of '{contract.name}' is a tuple, so it must be a tl.constexpr")
    if not isinstance(value, int | float):
        return value
    if isinstance(value, float) and wanted and not is_float(wanted):
        raise mismatch(contract, theirs, f"the value {value}")
    wanted = wanted or mangle_type(value, not theirs.do_not_specialize)
    return value if wanted == "constexpr" else TypedConstant(value, wanted)


def with_conversions(kernel: Any, constants: dict[str, object], passed: dict[str, Passed]) -> Any:
    """A copy of the kernel that starts with `name = name()` or `name = name.to(type)` for those that need it."""
    prologue: list[Any] = []
    for name, value in constants.items():
        if isinstance(value, TypedConstant):
            prologue += ast.parse(f"{name} = {name}()").body
    for name, argument in passed.items():
        if argument.converted_to:
            prologue += ast.parse(f"{name} = {name}.to(None)").body
            # The kernel's file may have any name for Triton's types, or none.
            prologue[-1].value.args[0].value = tl.str_to_ty(argument.converted_to, None)
    if not prologue:
        return kernel
    tree = kernel.parse()
    tree.body[0].body[:0] = prologue
    changed = copy.copy(kernel)
    changed.parse = lambda: copy.deepcopy(tree)
    return changed
