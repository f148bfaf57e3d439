"""Compiles a `@cute.jit` function of the CuTe DSL that launches one kernel. It gives the recipe and the launch."""

import inspect
import math
import re
import shlex
import tempfile
from collections.abc import Iterator
from typing import Any

import cutlass
from cutlass import cute

from ferrule_producer.cute_launch import Interpreter, Launch, Symbol, UnsupportedError, Value, range_of
from ferrule_producer.errors import explain
from ferrule_producer.model import Array, Contract, ContractError, Parameter, Target, TypeName, Unit

__all__ = ["LANGUAGE", "compile_function", "explain"]

LANGUAGE = "CuTe DSL"
SCALARS = {"bool": "Boolean", "bf16": "BFloat16", "f8e4m3": "Float8E4M3FN", "f8e5m2": "Float8E5M2"}
Layout = list[Any]
"""The fields of an LLVM struct, each a type's name or a Layout."""


def scalar_type(contract: Contract, scalar: str) -> Any:
    if not scalar:
        raise ContractError(contract, f"{LANGUAGE} cannot take the structs in '{contract.name}'")
    return getattr(cutlass, SCALARS.get(scalar) or {"i": "Int", "u": "Uint", "f": "Float"}[scalar[0]] + scalar[1:])


def strides_of(array: Array) -> list[tuple[int | None, int]]:
    later = [array.extents[axis + 1 :] for axis in range(array.rank)]
    dense = [
        (math.prod(value or 0 for value, _ in each) or None, math.prod(divisor for _, divisor in each))
        for each in later
    ]
    return dense if array.dense else array.strides


def fake_argument(contract: Contract, parameter: Parameter) -> Any:
    """What the contract has as a constant is static."""
    element, array = scalar_type(contract, parameter.type.scalar), parameter.array
    if array is None:
        return element(0)
    shape = tuple(value or cute.sym_int(divisibility=divisor) for value, divisor in array.extents)
    strides = tuple(
        cute.sym_int64(divisibility=divisor) if value is None else value for value, divisor in strides_of(array)
    )
    return cute.runtime.make_fake_tensor(element, shape, strides, assumed_align=array.alignment)


def parse_layout(kind: object) -> Any:
    stack: list[Layout] = [[]]
    for token in re.findall(r"struct<\(|\)>|ptr(?:<\d+>)?|array<|\w+", str(kind).removeprefix("!llvm.")):
        if token == "array<":
            raise UnsupportedError("passes a tensor map, or another array of values")
        if token == "struct<(":
            stack.append([])
        else:
            done = stack.pop() if token == ")>" else token
            stack[-1].append(done)
    return stack[0][0]


def symbolic_argument(parameter: Parameter, layout: Any) -> Value:
    """A tensor is its address, then those of its extents and strides that are not static."""
    name, array = parameter.name, parameter.array
    if array is None:
        is_flag = parameter.type.scalar == "bool"
        return Symbol(name, bounds=range_of(1 if is_flag else 8 * parameter.type.size, parameter.type.scalar[0] == "i"))
    # The DSL's own launcher takes no extent of over 31 bits.
    sizes = [
        Symbol(f"extent({name}, {axis})", bounds=range_of(31, False))
        for axis, (value, _) in enumerate(array.extents)
        if not value
    ]
    stride = range_of(63, False) if array.dense else range_of(64, True)
    sizes += [
        Symbol(f"stride({name}, {axis})", bounds=stride)
        for axis, (value, _) in enumerate(strides_of(array))
        if value is None
    ]
    values = iter([Symbol(name, bounds=range_of(64, False)), *sizes])

    def fill(part: Any) -> Value:
        return [fill(each) for each in part] if isinstance(part, list) else next(values)

    return fill(layout)


def size_of(layout: Any) -> tuple[int, int]:
    """With its alignment."""
    if not isinstance(layout, list):
        size = 8 if layout.startswith("ptr") else math.ceil(int(re.findall(r"\d+", layout)[0]) / 8)
        return size, size
    end, widest = 0, 1
    for size, align in map(size_of, layout):
        end, widest = end + -end % align + size, max(widest, align)
    return end + -end % widest, widest


def members_of(value: Value, layout: Layout, offset: int) -> Iterator[str]:
    for index, part in enumerate(layout):
        size, align = size_of(part)
        offset += -offset % align
        own = value[index] if value is not None and index < len(value) else None
        yield from members_of(own, part, offset) if isinstance(part, list) else [f"{offset}: {step_for(own, part)}"]
        offset += size


def step_for(value: Value, layout: Any) -> str:
    if isinstance(layout, list):
        return "{" + ", ".join(members_of(value, layout, 0)) + "}"
    if not isinstance(value, int | Symbol):
        raise UnsupportedError("passes the kernel a value that it computes other than by integer arithmetic")
    return str(value) if str(value).isidentifier() else f"{'bool' if layout == 'i1' else layout}({value})"


def find_launch(compiled: Any, parameters: list[Parameter | None]) -> Launch:
    """None stands for the stream."""
    (host,) = (
        each
        for each in compiled.ir_module.body
        if "sym_name" in each.attributes and each.attributes["sym_name"].value == compiled.function_name
    )
    with compiled.ir_module.context, host.location:
        layouts = [parse_layout(argument.type) for argument in host.regions[0].blocks[0].arguments]
        arguments = [each and symbolic_argument(each, layout) for each, layout in zip(parameters, layouts, strict=True)]
        launches = Interpreter().run(host, arguments)
    if len(launches) != 1:
        raise UnsupportedError(f"makes {len(launches)} launches, and not one")
    (launch,) = launches
    if any(value != 0 for value in launch.attributes.values()):
        raise UnsupportedError("asks for a cluster, or another attribute of a launch")
    if not isinstance(launch.shared, int) or None in launch.grid + launch.block:
        raise UnsupportedError("computes its launch other than by integer arithmetic")
    return launch


def compile_function(function: Any, contract: Contract, target: Target) -> list[Unit]:
    if not contract.is_kernel:
        raise ContractError(contract, f"'{contract.name}' launches a kernel, so its contract starts with 'kernel'")
    contract.check_options(LANGUAGE, [])
    declared = inspect.signature(function).parameters
    streams = [name for name, each in declared.items() if "stream" in str(each.annotation).lower()]
    constants = {
        name: contract.constants.get(name, each.default)
        for name, each in declared.items()
        if name in contract.constants or ("Constexpr" in str(each.annotation) and each.default is not each.empty)
    }
    passed = [name for name in declared if name not in constants and name not in streams]
    parameters = dict(zip(passed, contract.passed_parameters(passed), strict=True))
    arguments = {name: fake_argument(contract, parameter) for name, parameter in parameters.items()}
    arguments |= {name: cute.runtime.make_fake_stream() for name in streams}
    arguments |= {
        name: scalar_type(contract, value) if isinstance(value, TypeName) else value
        for name, value in constants.items()
    }

    # To keep the PTX is also to write it to a file.
    with tempfile.TemporaryDirectory() as folder:
        options = f"--gpu-arch {target.name} --keep-ptx --dump-dir {shlex.quote(folder)} --generate-line-info"
        # It assembles the PTX too, and a function of another input is not there yet.
        options += " --ptxas-options '--compile-only'"
        compiled = cute.compile(function, *(arguments[name] for name in declared), options=options)
        ptx = compiled.__ptx__.rstrip("\0")
    try:
        launch = find_launch(compiled, [parameters.get(name) for name in declared if name not in constants])
        recipe = ", ".join(step_for(value, parse_layout(kind)) for value, kind in launch.arguments)
    except UnsupportedError as error:
        raise ContractError(contract, f"'{contract.name}' cannot be linked, since its host code {error}") from None
    (entry,) = compiled.kernel_info
    unit = Unit(LANGUAGE, contract.symbol, ptx.replace(entry, contract.symbol), {contract.symbol: recipe})
    unit.requirements = launch.requirements
    unit.grid, unit.block, unit.shared = [*map(str, launch.grid)], [*map(str, launch.block)], launch.shared
    return [unit]
