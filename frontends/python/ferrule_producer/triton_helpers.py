"""Makes a device function of a `@triton.jit` helper on scalars.

Triton compiles only kernels. But every thread of a kernel computes each scalar for itself, so a kernel that has nothing
but scalars is code for one thread already. The helper is compiled as such a kernel, whose `return` statements store to
PTX's result parameter. Then its `.entry` is rewritten as a `.func`.
"""

import ast
import copy
import re
from dataclasses import dataclass
from typing import Any

import triton.language as tl

from ferrule_producer.model import Contract, ContractError
from ferrule_producer.triton_types import INTEGERS, TypedConstant, type_name

RESULT = "func_retval0"
END = "// the end of the helper"
"""It follows the last statement, and is in the PTX if a path gets there without a `return`."""
CONSTRAINTS = {16: "h", 32: "r", 64: "l"}
USES_THE_BLOCK = re.compile(r"^[^/\n]*(?:%(?:n?tid|n?ctaid|laneid|warpid|cluster)|\.sync\b|\.shared\b)", re.MULTILINE)


def result_bits(contract: Contract) -> int:
    """The ABI extends what is narrower than 32 bits, except for a 16-bit float."""
    return 16 if contract.result.scalar in ("f16", "bf16") else max(32, 8 * contract.result.size)


@dataclass(eq=False)
class StoreResult:
    contract: Contract

    __triton_builtin__ = True

    def __call__(self, value: Any, _semantic: Any = None) -> None:
        value = value.value if isinstance(value, tl.constexpr) else value
        wanted = tl.str_to_ty(type_name(self.contract, self.contract.result), None)
        if isinstance(value, float) and wanted.is_floating():
            value = TypedConstant(value, type_name(self.contract, self.contract.result))(_semantic)
        elif isinstance(value, int):
            value = _semantic.scalar_constant(value, wanted)
        if not isinstance(value, tl.tensor) or value.type.is_block():
            raise TypeError(f"'{self.contract.name}' is a device function, so it must return one scalar")
        value, bits = _semantic.cast(value, wanted), result_bits(self.contract)
        if wanted.is_floating():
            value = _semantic.bitcast(value, getattr(tl, f"uint{wanted.primitive_bitwidth}"))
        value = _semantic.cast(value, getattr(tl, f"{'int' if value.dtype.is_int_signed() else 'uint'}{bits}"))
        # Triton's inline assembly must have an output.
        text, constraints = f"st.param.b{bits} [{RESULT}], $1; mov.b32 $0, 0;", f"=r,{CONSTRAINTS[bits]}"
        tl.inline_asm_elementwise(text, constraints, [value], tl.int32, is_pure=False, pack=1, _semantic=_semantic)


class MarkEnd:
    __triton_builtin__ = True

    def __call__(self, _semantic: Any = None) -> None:
        text = f"mov.b32 $0, 0; {END}"
        tl.inline_asm_elementwise(text, "=r", [], tl.int32, is_pure=False, pack=1, _semantic=_semantic)


def call_of(callee: Any, *arguments: ast.expr) -> ast.stmt:
    return ast.Expr(ast.Call(ast.Constant(callee), [*arguments], []))


@dataclass
class ReturnRewriter(ast.NodeTransformer):
    store: StoreResult

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        call = call_of(self.store, node.value or ast.Constant(None))
        return [ast.fix_missing_locations(ast.copy_location(each, node)) for each in (call, ast.Return())]


def refuse_narrowing(kernel: Any, contract: Contract) -> None:
    """A launch is refused if an integer does not fit its annotation, but nothing checks a call."""
    passed = {
        each.name: each for each in kernel.params if not each.is_constexpr and each.name not in contract.constants
    }
    for name, ours in contract.match_parameters([*passed], set()).items():
        given, wanted = ours.type.scalar, passed[name].annotation_type
        are_integers = given != wanted and {given, wanted} <= INTEGERS
        if are_integers and (int(wanted[1:]) <= int(given[1:]) or given[0] + wanted[0] == "iu"):
            raise ContractError(
                contract, f"'{contract.name}' annotates '{name}' as {wanted}, which cannot hold every {given}"
            )


def with_stored_result(kernel: Any, contract: Contract) -> Any:
    if not contract.result.scalar or any(each.array or not each.type.scalar for each in contract.parameters):
        raise ContractError(
            contract, f"a device function of Triton's takes scalars and returns one, unlike '{contract.name}'"
        )
    refuse_narrowing(kernel, contract)
    tree = ReturnRewriter(StoreResult(contract)).visit(kernel.parse())
    body = tree.body[0].body
    body.append(ast.fix_missing_locations(ast.copy_location(call_of(MarkEnd()), body[-1])))
    changed = copy.copy(kernel)
    changed.parse = lambda: copy.deepcopy(tree)
    return changed


def as_device_function(ptx: str, entry: str, contract: Contract) -> str:
    if USES_THE_BLOCK.search(ptx):
        raise ContractError(
            contract, f"one thread calls '{contract.name}', so it can use neither tensors nor the id of a program"
        )
    if RESULT not in ptx:
        raise ContractError(contract, f"'{contract.name}' returns nothing")
    if END in ptx:
        raise ContractError(contract, f"'{contract.name}' can reach its end without returning a value")
    bits = result_bits(contract)
    result = f".param .align 2 .b8 {RESULT}[2]" if bits == 16 else f".param .b{bits} {RESULT}"

    def declare(found: re.Match[str]) -> str:
        parameters = re.sub(r"\.ptr( \.global)?( \.align \d+)?", "", found[1])
        parameters = re.sub(r"\.param \.[usb](?:1|8|16) ", ".param .b32 ", parameters)
        return f".func ({result}) {contract.symbol}({parameters})\n{{"

    return re.sub(rf"\.entry {re.escape(entry)}\(([^)]*)\)[^{{]*\{{", declare, ptx, count=1)
