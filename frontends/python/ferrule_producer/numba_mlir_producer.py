"""Compiles a kernel or a device function of numba-cuda-mlir to PTX."""

import inspect
import re
from typing import Any
from unittest import mock

from numba_cuda_mlir import cuda, types
from numba_cuda_mlir.linker import Linker

from ferrule_producer.errors import explain
from ferrule_producer.model import Contract, ContractError, Parameter, Target, Type, Unit
from ferrule_producer.numba_mlir_setup import detached

__all__ = ["LANGUAGE", "compile_function", "explain"]

LANGUAGE = "numba-cuda-mlir"
PREFIXES = {"i": "int", "u": "uint", "f": "float", "bf": "bf"}
ERROR_CODE = "__numba_cuda_mlir_error_code"


def scalar_type(contract: Contract, kind: Type) -> Any:
    parts = re.fullmatch(r"(i|u|f|bf)(\d+)", kind.scalar)
    name = (
        "void"
        if kind.kind == "void"
        else "boolean"
        if kind.scalar == "bool"
        else parts and PREFIXES[parts[1]] + parts[2]
    )
    if not name or not hasattr(types, name):
        raise ContractError(
            contract, f"{LANGUAGE} cannot take the type {kind.scalar or kind.name} in '{contract.name}'"
        )
    return getattr(types, name)


def element_type(contract: Contract, kind: Type) -> Any:
    """A struct is a record, as in an array with a structured dtype."""
    if kind.kind != "struct":
        return scalar_type(contract, kind)
    if not kind.fields or not all(
        part.scalar and at % part.size == kind.size % part.size == 0 for at, part in kind.parts()
    ):
        raise ContractError(contract, f"{LANGUAGE} takes only structs of aligned numbers, and '{kind.name}' is not one")
    fields = [(name, {"type": scalar_type(contract, part), "offset": at}) for name, at, part in kind.fields]
    return types.Record(fields, kind.size, aligned=True)


def argument_type(contract: Contract, parameter: Parameter) -> Any:
    if parameter.array is None:
        return scalar_type(contract, parameter.type)
    if not contract.is_kernel:
        return types.CPointer(scalar_type(contract, parameter.type))
    layout = "C" if parameter.array.dense else "A"
    return types.Array(element_type(contract, parameter.type), parameter.array.rank, layout)


def steps_for(contract: Contract, parameter: Parameter) -> list[str]:
    """A kernel's array is a memref: its allocation, address, offset and extents, and its strides in elements."""
    name = parameter.name
    if parameter.array is None or not contract.is_kernel:
        return [name]
    sizes = [f"i64({what}({name}, {axis}))" for what in ("extent", "stride") for axis in range(parameter.array.rank)]
    return ["ptr(0)", name, "i64(0)", *sizes]


def trap_on_errors(ptx: str) -> str:
    """Code that raises puts a number into a variable, which only its own launcher reads."""
    addresses = [ERROR_CODE]
    for address in addresses:
        addresses += re.findall(rf"(?:mov|cvta)\.[\w.]+\s+(%\w+), {address};", ptx)
    store = rf"atom\.[\w.]*cas\.b32\s+%\w+, \[(?:{'|'.join(addresses)})\], [%\w]+, ([%\w]+);"
    trapped, count = re.subn(
        rf"(?<=\n)\s*{store}", r"{ .reg .pred raises; setp.ne.b32 raises, \1, 0; @raises trap; }", ptx
    )
    if count == 0 and ptx.count(ERROR_CODE) > 1:
        raise NotImplementedError("this release reports a kernel's exceptions in a way that Ferrule does not know")
    return trapped.replace(".common .global", ".global")


def refuse_dropped_arguments(ptx: str) -> None:
    """With CUDA 13.0's libNVVM, it declares the parameter for an f16 argument of a call, and never stores to it."""
    for call in re.findall(r"\{ // callseq(.*?)\} // callseq", ptx, re.DOTALL):
        if any(not re.search(rf"\[{name}\b", call) for name in re.findall(r"\.param [^;]*\b(param\d+)\b", call)):
            raise NotImplementedError(
                "with this libNVVM it leaves an argument out of a call; install numba-cuda-mlir[cu13], or pass no f16"
            )


def compile_without_linking(target: Target, *arguments: Any, **options: Any) -> Any:
    """It would go on to link a cubin, which fails if a function comes from another input."""
    with mock.patch.object(Linker, "complete"), detached(target):
        return cuda.compile_ptx(*arguments, **options)


def compile_function(function: Any, contract: Contract, target: Target) -> list[Unit]:
    stated = function.targetoptions
    if contract.is_kernel and stated.get("device"):
        raise ContractError(contract, f"'{contract.name}' is a device function, so its contract starts with 'device'")
    contract.check_options(LANGUAGE, ["fastmath"])
    parameters = contract.passed_parameters(list(inspect.signature(function.py_func).parameters))
    signature = scalar_type(contract, contract.result)(*(argument_type(contract, each) for each in parameters))
    ptx, _ = compile_without_linking(
        target,
        function.py_func,
        signature,
        cc=divmod(target.architecture, 10),
        device=not contract.is_kernel,
        lineinfo=True,
        debug=stated.get("debug"),
        fastmath=contract.options.get("fastmath", stated.get("fastmath")),
        launch_bounds=stated.get("launch_bounds"),
        **({"abi": "numba"} if contract.is_kernel else {"abi": "c", "abi_info": {"abi_name": contract.symbol}}),
    )
    refuse_dropped_arguments(ptx)
    if "cudaCGSynchronize" in ptx:
        raise NotImplementedError("it synchronises a grid through libcudadevrt, which Ferrule does not link")
    if entry := re.search(r"\.entry\s+([\w$]+)", ptx):
        ptx = ptx.replace(entry[1], contract.symbol)
    recipe = ", ".join(step for parameter in parameters for step in steps_for(contract, parameter))
    return [Unit(LANGUAGE, contract.symbol, trap_on_errors(ptx), {contract.symbol: recipe})]
