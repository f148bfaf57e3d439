"""Compiles a `@cute.jit` function or `__call__` method that launches one kernel. It gives the recipe and the launch."""

import inspect
import math
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import cutlass
from cutlass import cute

from ferrule._declarations import cute_call_method
from ferrule_producer.cute_launch import (
    Interpreter,
    Launch,
    Real,
    Symbol,
    UnsupportedError,
    Value,
    constant_real,
    range_of,
)
from ferrule_producer.errors import explain
from ferrule_producer.model import Array, Contract, ContractError, Parameter, Target, TypeName, Unit
from ferrule_producer.wrappers import python_function

__all__ = ["LANGUAGE", "compile_function", "explain"]

LANGUAGE = "CuTe DSL"
SCALARS = {"bool": "Boolean", "bf16": "BFloat16", "f8e4m3": "Float8E4M3FN", "f8e5m2": "Float8E5M2"}
Layout = list[Any]
"""The fields of an LLVM struct, each a type's name or a Layout."""
Declared = Mapping[str, inspect.Parameter]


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


def fake_argument(contract: Contract, parameter: Parameter, annotation: object) -> Any:
    """What the contract has as a constant is static."""
    element, array = scalar_type(contract, parameter.type.scalar), parameter.array
    if array is None:
        return element(0)
    if "Pointer" in str(annotation):
        return cute.runtime.make_ptr(element, 0, cutlass.AddressSpace.gmem, assumed_align=array.alignment)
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


def host_argument(given: Parameter | float | None, layout: Any) -> Value:
    """None stands for the stream."""
    if isinstance(given, Parameter):
        return symbolic_argument(given, layout)
    if given is not None and layout == "f32":
        return float(given)
    if isinstance(given, int) and layout in ("i1", "i8", "i16", "i32", "i64"):
        low, high = range_of(int(layout[1:]), layout != "i1")
        return int(given) if low <= given <= high else None
    return None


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
        raise UnsupportedError("passes the kernel a value that it computes in a way that a launch cannot repeat")
    return str(value) if str(value).isidentifier() else f"{'bool' if layout == 'i1' else layout}({value})"


def compute_in_kernel(ptx: str, parameter: str, real: Real) -> str:
    """Follows each load of the parameter with the host's arithmetic."""
    name = re.escape(parameter)
    code = " ".join([f".reg .b32 value; ld.param.b32 value, [{parameter}];", *real.instructions])
    ptx, loads = re.subn(
        rf"ld\.param\.[bf]32\s+(%\w+), \[{name}\];", lambda load: f"{{ {code} mov.b32 {load[1]}, value; }}", ptx
    )
    kind = "f32" if real.step.isidentifier() else "u32"
    ptx, declarations = re.subn(rf"\.param \.[bf]32(?= {name}\b)", f".param .{kind}", ptx)
    if declarations != 1 or len(re.findall(rf"{name}\b", ptx)) != 1 + loads:
        raise UnsupportedError("computes a float that the kernel does not simply load")
    return ptx


def pass_arguments(launch: Launch, ptx: str, entry: str) -> tuple[str, str]:
    """The recipe, and the PTX that goes with it."""
    steps = []
    for number, (given, kind) in enumerate(launch.arguments):
        value = constant_real(given) if isinstance(given, float) else given
        if isinstance(value, Real):
            ptx = compute_in_kernel(ptx, f"{entry}_param_{number}", value)
        steps.append(value.step if isinstance(value, Real) else step_for(value, parse_layout(kind)))
    return ", ".join(steps), ptx


def drop_broadcast_of_shared(ptx: str) -> str:
    """The DSL sends the address of shared memory from lane 0 to the others. They all have it already, and the linker
    would not know where the result of a shuffle points."""
    for register in re.findall(r"mov\.[bu]32\s+(%\w+), __dynamic_shmem__\d+;", ptx):
        shuffle = rf"shfl\.sync\.idx\.b32\s+(%\w+), {register}, 0, 31, -1;"
        # It has no other use, so nothing else can have set it.
        if len(re.findall(rf"{register}\b", ptx)) == 1 + len(re.findall(shuffle, ptx)):
            ptx = re.sub(shuffle, rf"mov.b32 \1, {register};", ptx)
    return ptx


def find_launch(compiled: Any, given: list[Parameter | float | None]) -> Launch:
    (host,) = (
        each
        for each in compiled.ir_module.body
        if "sym_name" in each.attributes and each.attributes["sym_name"].value == compiled.function_name
    )
    with compiled.ir_module.context, host.location:
        layouts = [parse_layout(argument.type) for argument in host.regions[0].blocks[0].arguments]
        if len(layouts) != len(given):
            raise UnsupportedError("takes an argument that is no tensor, pointer, number, stream or Constexpr")
        launches = Interpreter().run(host, list(map(host_argument, given, layouts)))
    if len(launches) != 1:
        raise UnsupportedError(f"makes {len(launches)} launches, and not one")
    (launch,) = launches
    if any(value != 0 for value in launch.attributes.values()):
        raise UnsupportedError("asks for a cluster, or another attribute of a launch")
    if not isinstance(launch.shared, int) or None in launch.grid + launch.block:
        raise UnsupportedError("computes its launch other than by integer arithmetic")
    return launch


def find_constants(declared: Declared, scope: dict[str, Any], contract: Contract) -> dict[str, Any]:
    """The arguments that no launch gives: from a `const`, from an option that holds Python, or by default."""
    constants = {name: each.default for name, each in declared.items() if each.default is not inspect.Parameter.empty}
    for name, value in contract.constants.items():
        constants[name] = scalar_type(contract, value) if isinstance(value, TypeName) else value
    contract.check_options(LANGUAGE, list(declared))
    for name, text in contract.options.items():
        try:
            constants[name] = eval(str(text), scope | constants)
        except Exception as error:
            raise ContractError(contract, f"the option '{name}' is Python, and raises {error!r}") from None
    for name in declared:
        if name not in constants:
            raise ContractError(
                contract, f"'{name}' is a constant of '{contract.name}'; give it a 'const' or an 'option'"
            )
    return constants


def constructor_parameters(function: Any) -> Declared:
    declared = inspect.signature(function).parameters if inspect.isclass(function) else {}
    return {name: each for name, each in declared.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def bind_constants(function: Any, contract: Contract) -> tuple[Any, dict[str, Any]]:
    """What to compile, and its constant arguments. A class is instantiated, from the same clauses."""
    constructor = constructor_parameters(function)
    called = inspect.signature(cute_call_method(function) or function).parameters
    constexprs = {name: each for name, each in called.items() if "Constexpr" in str(each.annotation)}
    constants = find_constants({**constructor, **constexprs}, python_function(function).__globals__, contract)
    if inspect.isclass(function):
        function = function(**{name: constants[name] for name in constructor})
    fixed = constexprs.keys() | contract.constants.keys()
    return function, {name: constants[name] for name in inspect.signature(function).parameters if name in fixed}


def compile_function(function: Any, contract: Contract, target: Target) -> list[Unit]:
    if not contract.is_kernel:
        raise ContractError(contract, f"'{contract.name}' launches a kernel, so its contract starts with 'kernel'")
    function, constants = bind_constants(function, contract)
    declared = inspect.signature(function).parameters
    streams = [name for name, each in declared.items() if "stream" in str(each.annotation).lower()]
    passed = [name for name in declared if name not in constants and name not in streams]
    parameters = dict(zip(passed, contract.passed_parameters(passed), strict=True))
    arguments = {name: fake_argument(contract, each, declared[name].annotation) for name, each in parameters.items()}
    arguments |= {name: cute.runtime.make_fake_stream() for name in streams} | constants
    # A number that is no Constexpr is an argument of the host code, even if the contract fixes it.
    given = [
        constants.get(name, parameters.get(name))
        for name, each in declared.items()
        if name not in constants
        or (isinstance(constants[name], int | float) and "Constexpr" not in str(each.annotation))
    ]

    # To keep the PTX is also to write it to a file.
    with tempfile.TemporaryDirectory() as folder:
        options = f"--gpu-arch {target.name} --keep-ptx --dump-dir {shlex.quote(folder)} --generate-line-info"
        # It assembles the PTX too, and a function of another input is not there yet.
        options += " --ptxas-options '--compile-only'"
        compiled = cute.compile(function, *(arguments[name] for name in declared), options=options)
        ptx = drop_broadcast_of_shared(compiled.__ptx__.rstrip("\0"))
    try:
        launch = find_launch(compiled, given)
        (entry,) = compiled.kernel_info
        recipe, ptx = pass_arguments(launch, ptx, entry)
    except UnsupportedError as error:
        raise ContractError(contract, f"'{contract.name}' cannot be linked, since its host code {error}") from None
    unit = Unit(LANGUAGE, contract.symbol, ptx.replace(entry, contract.symbol), {contract.symbol: recipe})
    unit.requirements = launch.requirements
    unit.grid, unit.block, unit.shared = [*map(str, launch.grid)], [*map(str, launch.block)], launch.shared
    return [unit]
