"""Makes units of a Triton or Gluon kernel."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import triton
import triton.language as tl
from triton.compiler import CompilationError

from ferrule_producer import triton_release, wrappers
from ferrule_producer.model import Contract, ContractError, Target, Unit
from ferrule_producer.triton_arguments import Specialisation
from ferrule_producer.triton_helpers import as_device_function
from ferrule_producer.triton_types import type_name

if TYPE_CHECKING:
    from ferrule_producer.triton_stages import Compiled

LANGUAGE = "Triton"


def make_unit(call: Specialisation, code: "Compiled", symbol: str) -> Unit:
    contract, threads = call.contract, code.num_warps * 32
    if contract.block and contract.block[0] != threads:
        raise ContractError(contract, f"Triton runs '{contract.name}' with {threads} threads; leave 'block' out")

    steps = call.steps(code.descriptors) + [f"scratch({size})" if size else "ptr(0)" for size in code.scratch_sizes]
    # The linker goes on to compare the size of each parameter with its step.
    taken = re.split(r"\.entry [^(]*\(", code.ptx, maxsplit=1)[1].partition(")")[0].count(".param ")
    if taken != len(steps):
        raise TypeError(
            f"Triton {triton.__version__} gives this kernel {taken} parameters, "
            f"but Ferrule knows what to pass for {len(steps)}: {', '.join(steps)}"
        )

    if not contract.is_kernel:
        return Unit(LANGUAGE, symbol, as_device_function(code.ptx, code.name, contract), {symbol: ", ".join(steps)})
    ptx = code.ptx.replace(f".entry {code.name}(", f".entry {symbol}(")
    unit = Unit(LANGUAGE, symbol, ptx, {symbol: ", ".join(steps)}, [str(threads)], code.shared)
    if code.num_ctas != 1 or "num_ctas" in contract.options:
        unit.tuning["num_ctas"] = code.num_ctas
    if code.has_fewer_stages:
        unit.tuning["num_stages"] = code.num_stages
    return unit


def compile_function(function: Any, contract: Contract, target: Target) -> list[Unit]:
    # It reaches into Triton's private modules. If a release has moved them, that is this kernel's error.
    from ferrule_producer.triton_bodies import compile_bodies

    # A helper gets its arguments as they are, where a launch would widen the narrow ones.
    call = Specialisation(function, contract, promotes=contract.is_kernel)
    try:
        bodies = compile_bodies(call, target)
    except CompilationError:
        # It may be written for the contract's narrow types, as when it passes one to a foreign function.
        exact = Specialisation(function, contract, promotes=False)
        if exact.passed == call.passed:
            raise
        call, bodies = exact, compile_bodies(exact, target)
    units = [make_unit(call, bodies.preferred, contract.symbol)]
    units[0].is_for_one_chip = bodies.preferred_is_for_one_chip
    if bodies.fallback:
        units.append(make_unit(call, bodies.fallback, f"{contract.symbol}__fallback"))
        units[1].fallback_of = contract.symbol
    return units


def explain(error: Exception, function: Any) -> tuple[int | None, str]:
    """The line of the kernel's file that is at fault, and why."""
    line, reason = locate(error, function)
    return line, "\n".join([reason, *triton_release.notes()])


def locate(error: Exception, function: Any) -> tuple[int | None, str]:
    if not isinstance(error, CompilationError) or not hasattr(error.node, "lineno"):
        return None, f"{type(error).__name__}: {error}"
    kernel = wrappers.jit_function(function)
    decorators = len(kernel.raw_src) - len(kernel.src.splitlines())
    cause: BaseException = error
    while cause.__cause__ is not None:
        cause = cause.__cause__
    return kernel.starting_line_number + decorators + error.node.lineno - 1, getattr(cause, "error_message", "") or str(
        cause
    )


def call_foreign(contract: Contract, arguments: Sequence[Any], semantic: Any) -> Any:
    """Calls a device function on each element of its broadcast arguments."""
    name = contract.name
    if len(arguments) != len(contract.parameters):
        raise TypeError(f"'{name}' takes {len(contract.parameters)} arguments, but is given {len(arguments)}")
    # Triton may give one element to several threads, and each of them makes the call.
    if (
        not arguments
        or contract.result.kind == "void"
        or any(p.array and not p.array.read_only for p in contract.parameters)
    ):
        raise TypeError(
            f"Triton can call only functions that have arguments and a result and write no array, unlike '{name}'"
        )
    tensors = []
    for argument, parameter in zip(arguments, contract.parameters, strict=True):
        wanted = tl.str_to_ty(type_name(contract, parameter.type, parameter.array is not None), None)
        value = argument.value if isinstance(argument, tl.constexpr) else argument
        if isinstance(value, int) or (isinstance(value, float) and wanted.is_floating()):
            value = semantic.scalar_constant(value, wanted)
        value = semantic.to_tensor(value)
        if value.dtype != wanted:
            raise TypeError(f"'{name}' takes {wanted} as '{parameter.name}', but is given {value.dtype}")
        tensors.append(value)
    widest = tensors[0]
    for tensor in tensors:
        widest, _ = semantic.broadcast_impl_value(widest, tensor)
    handles = [semantic.broadcast_impl_value(tensor, widest)[0].handle for tensor in tensors]
    result = tl.str_to_ty(type_name(contract, contract.result), None)
    if widest.type.is_block():
        result = widest.type.with_element_ty(result)
    call = semantic.builder.create_extern_elementwise("", "", name, handles, result.to_ir(semantic.builder), False)
    return tl.tensor(call, result)
