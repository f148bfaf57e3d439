"""Compiles a Numba kernel or device function to PTX, and writes the recipe for its calling convention."""

import inspect
import os
import re
from typing import Any

from numba import cuda
from numba.cuda import types
from numba.cuda.core.errors import TypingError
from numba.cuda.typing.typeof import typeof

from ferrule_producer.model import Contract, ContractError, Parameter, Target, TypeName, Unit
from ferrule_producer.numba_calls import converts, import_recipes, result_converter
from ferrule_producer.numba_debug import reporting_exceptions
from ferrule_producer.numba_setup import compute_capability
from ferrule_producer.numba_types import result_type, scalar_type, stored_type, value_steps, value_type

LANGUAGE = "Numba"


def array_steps(parameter: Parameter, rank: int) -> list[str]:
    """An array is its memory info, parent, item count, item size and data, then its shape and its strides in bytes."""
    name, size = parameter.name, parameter.type.size
    extents = [f"extent({name}, {axis})" for axis in range(rank)]
    numbers = [*extents, *(f"stride({name}, {axis}) * {size}" for axis in range(rank))]
    return ["ptr(0)", "ptr(0)", f"i64({' * '.join(extents)})", f"i64({size})", name, *(f"i64({n})" for n in numbers)]


def argument_type(contract: Contract, parameter: Parameter, as_pointer: bool) -> Any:
    if parameter.array is None:
        return value_type(contract, parameter.type)
    element = stored_type(contract, parameter.type)
    # A launch knows every array's shape. A call knows only what the contract says.
    if not contract.is_kernel and (as_pointer or not parameter.array.shape_known):
        return types.CPointer(element)
    return types.Array(element, parameter.array.rank, "C" if parameter.array.dense else "A")


def accepts(stated: Any, ours: Any) -> bool:
    if isinstance(stated, types.Array) and isinstance(ours, types.Array):
        return bool((stated.dtype, stated.ndim) == (ours.dtype, ours.ndim) and stated.layout in ("A", ours.layout))
    if isinstance(stated, types.CPointer) and isinstance(ours, types.Array | types.CPointer):
        return bool(stated.dtype == ours.dtype)
    if isinstance(stated, types.BaseTuple) and isinstance(ours, types.BaseTuple):
        return len(stated) == len(ours) and all(map(accepts, stated, ours))
    return bool(stated == ours)


def constant_fits(stated: Any, value: object) -> bool:
    return (
        isinstance(value, int | float)
        and isinstance(stated, types.Number | types.Boolean)
        and converts(typeof(value), stated)
    )


class Specialisation:
    """A function under one contract. It keeps the options and the signatures of its decorator."""

    def __init__(self, function: Any, contract: Contract) -> None:
        self.function = function
        self.contract = contract
        self.options = function.targetoptions | contract.options
        self.names = list(inspect.signature(function.py_func).parameters)
        fixed = [name for name in self.names if name in contract.constants and contract.is_kernel]
        self.constants = {name: contract.constants[name] for name in fixed}
        self.passed = [name for name in self.names if name not in fixed]
        self.parameters = contract.passed_parameters(self.passed)
        self.signature = self.find_signature()

    def argument_types(self, as_pointers: bool) -> list[Any]:
        return [argument_type(self.contract, entry, as_pointers) for entry in self.parameters]

    def find_signature(self) -> dict[str, Any]:
        """The one in the decorator that agrees with the contract, by parameter. Empty if the decorator has none."""
        function = self.function
        stated = getattr(function, "ferrule_signatures", [] if function._can_compile else list(function.overloads))
        if not stated:
            return {}
        for signature in stated:
            kinds = dict(zip(self.names, signature, strict=False))
            compiled = function.overloads.get(signature)
            if (
                len(signature) == len(self.names)
                and all(map(accepts, (kinds[name] for name in self.passed), self.argument_types(False)))
                and all(constant_fits(kinds[name], value) for name, value in self.constants.items())
                and accepts(compiled.signature.return_type if compiled else types.void, result_type(self.contract))
            ):
                return kinds
        spelled = " or ".join(f"({', '.join(map(str, signature))})" for signature in stated)
        raise ContractError(
            self.contract,
            f"the contract of '{self.contract.name}' disagrees with the signature in its decorator, {spelled}",
        )

    def choose_types(self) -> list[list[Any]]:
        """The argument types to try, in order."""
        as_arrays, as_pointers = self.argument_types(False), self.argument_types(True)
        if self.signature:
            pairs = zip((self.signature[name] for name in self.passed), as_arrays, strict=True)
            return [[kind if isinstance(kind, types.CPointer) else ours for kind, ours in pairs]]
        return [as_arrays] if as_arrays == as_pointers else [as_arrays, as_pointers]

    def entry(self) -> Any:
        """The Python function to compile: the user's, or one that calls it."""
        is_debug, returns_struct = self.options.get("debug"), self.contract.result.kind == "struct"
        if not (self.constants or is_debug or returns_struct):
            return self.function.py_func
        options = {"debug": True, "opt": False} if is_debug else {"lineinfo": True}
        inner = cuda.jit(device=True, fastmath=self.options.get("fastmath"), **options)(self.function.py_func)
        scope = {"__name__": __name__, "_inner": reporting_exceptions(inner) if is_debug else inner}
        # Numba freezes a global's value.
        for name, value in self.constants.items():
            scope[name] = scalar_type(self.contract, value.as_type()) if isinstance(value, TypeName) else value
            if self.signature:
                scope[name] = self.signature[name].cast_python_value(value)
        body = f"_inner({', '.join(self.names)})"
        if returns_struct:
            # Numba converts a returned number to the declared type, but not a returned tuple.
            scope["_as_result"], body = result_converter(self.contract), f"_as_result({body})"
        return eval(f"lambda {', '.join(self.passed)}: {body}", scope)

    def compile(self, arguments: list[Any], target: Target) -> list[Any]:
        contract, entry = self.contract, self.entry()
        options: dict[str, Any] = {"cc": compute_capability(target), "output": "ptx", "lineinfo": True, "debug": False}
        options["fastmath"] = self.options.get("fastmath")
        if contract.is_kernel:
            options |= {"device": False, "abi": "numba", "launch_bounds": self.options.get("launch_bounds")}
            return list(cuda.compile_all(entry, types.void(*arguments), **options)[0])
        options |= {"device": True, "abi": "c", "abi_info": {"abi_name": contract.symbol}}
        wanted = result_type(contract)
        if contract.result.kind != "struct":
            pieces, natural = cuda.compile_all(entry, tuple(arguments), **options)
            natural = types.unliteral(natural)
            if natural == wanted:
                return list(pieces)
            if types.void in (natural, wanted) or not converts(natural, wanted):
                raise ContractError(contract, f"'{contract.name}' returns {natural}, but its contract says {wanted}")
        return list(cuda.compile_all(entry, wanted(*arguments), **options)[0])


def compile_function(function: Any, contract: Contract, target: Target) -> list[Unit]:
    if contract.is_kernel and function.targetoptions.get("device"):
        raise ContractError(contract, f"'{contract.name}' is a device function, so its contract starts with 'device'")
    if function.targetoptions.get("extensions"):
        raise ContractError(contract, f"'{contract.name}' has extensions, which change its arguments at each launch")
    contract.check_options(LANGUAGE, ["fastmath"])
    call = Specialisation(function, contract)
    first, *others = call.choose_types()
    try:
        arguments, pieces = first, call.compile(first, target)
    except TypingError as error:
        if not others:
            raise
        try:
            arguments, pieces = others[0], call.compile(others[0], target)
        except TypingError:
            raise error from None

    if not all(isinstance(piece, str) for piece in pieces):
        raise ContractError(
            contract, f"'{contract.name}' links a file through Numba; give that file to Ferrule instead"
        )
    ptx, *support = pieces
    if entry := re.search(r"\.entry\s+([\w$]+)", ptx):
        ptx = ptx.replace(entry[1], contract.symbol)
    steps: list[str] = []
    for parameter, kind in zip(call.parameters, arguments, strict=True):
        steps += array_steps(parameter, kind.ndim) if isinstance(kind, types.Array) else value_steps(parameter)
    recipes = import_recipes | {contract.symbol: ", ".join(steps)}
    return [Unit(LANGUAGE, contract.symbol, ptx, recipes), *(Unit(LANGUAGE, "", code) for code in support)]


def explain(error: Exception, function: Any) -> tuple[int | None, str]:
    """The line of the function's file that is at fault, and why."""
    text = re.sub(r"Failed in cuda mode pipeline.*\n", "", str(error))
    name = re.escape(os.path.basename(function.py_func.__code__.co_filename))
    place = re.search(rf'{name}(?:", line | \()(\d+)', text)
    return (int(place[1]) if place else None), text.split("\nDuring: ")[0].split("\nFile ")[0]
