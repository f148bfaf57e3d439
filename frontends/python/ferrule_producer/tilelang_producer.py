"""Compiles a TileLang kernel to PTX. Its recipe and its launch are read off the host code that TileLang generates."""

import importlib
import math
import re
from typing import Any

import tilelang
from tilelang import tvm
from tilelang.contrib import nvcc
from tilelang.jit import JITImpl

from ferrule_producer.errors import explain
from ferrule_producer.model import Contract, ContractError, Parameter, Target, TypeName, Unit

__all__ = ["LANGUAGE", "compile_function", "explain"]

LANGUAGE = "TileLang"
tir = importlib.import_module("tvm.tirx")

SCALARS = {"bool": "bool", "bfloat16": "bf16", "float8_e4m3fn": "f8e4m3", "float8_e5m2": "f8e5m2"}
OPERATORS = {"Add": "({} + {})", "Sub": "({} - {})", "Mul": "({} * {})", "Div": "({} / {})", "Mod": "({} % {})"}
OPERATORS |= {"Min": "min({}, {})", "Max": "max({}, {})"}
# These round down, so they are the same only if neither operand is negative.
OPERATORS |= {"FloorDiv": OPERATORS["Div"], "FloorMod": OPERATORS["Mod"]}
SWIZZLES = (0, 32, 64, 128)


def scalar_name(dtype: object) -> str:
    name = str(dtype)
    return SCALARS.get(name) or name[0] + name.lstrip("abcdefghijklmnopqrstuvwxyz")


def pair_parameters(contract: Contract, program: Any) -> list[tuple[Any, Parameter]]:
    """Each variable in the program's signature, with the contract's parameter for it."""
    names = [program.buffer_map.get(variable, variable).name for variable in program.params]
    return list(zip(program.params, contract.passed_parameters(names), strict=True))


def constant_size(parameter: Parameter, kind: str, axis: int) -> int | None:
    """The value of an array's "shape" or "stride" on one axis, if the contract fixes it."""
    array = parameter.array
    if array is None or axis >= array.rank:
        return None
    if kind == "stride" and array.dense:
        return math.prod(value or 0 for value, _ in array.extents[axis + 1 :]) or None
    return (array.strides if kind == "stride" else array.extents)[axis][0]


def build_program(function: Any, contract: Contract) -> Any:
    """TileLang takes each `T.const` from the tensors of a call. Here it comes from the contract's arrays."""
    given = {
        name: type_name(value) for name, value in contract.constants.items() if name in function.signature.parameters
    }
    if isinstance(function, JITImpl) and function.initialize_jit_mode(**given) == "eager":
        template = function.func._build_tir_template(**given)
        parameters = {variable.name: ours for variable, ours in pair_parameters(contract, template.prim_func)}
        for variable, kind, axis, name in sorted(template.matcher.values()):
            ours = parameters[variable]
            given[name] = constant_size(ours, kind, axis)
            if given[name] is None:
                size = f"{'stride' if kind == 'stride' else 'extent'}({ours.name}, {axis})"
                raise ContractError(
                    contract,
                    f"'{contract.name}' is compiled for one value of its T.const '{name}', so {size} must be a "
                    "constant; a 'for' clause can list several",
                )
    return function.get_tir(**given)


class HostCode:
    """Spells the host's values in the contract's terms."""

    def __init__(self, contract: Contract, program: Any) -> None:
        self.contract = contract
        self.values: dict[str, str] = {}
        self.arrays: dict[str, Any] = {}
        self.requirements: list[str] = []
        sizes = []
        for variable, ours in pair_parameters(contract, program):
            buffer = program.buffer_map.get(variable)
            theirs = variable if buffer is None else buffer
            self.check_type(ours, theirs.dtype, None if buffer is None else len(buffer.shape))
            self.values[theirs.name if buffer is None else buffer.data.name] = ours.name
            if buffer is not None:
                self.arrays[buffer.data.name] = buffer
                sizes += [(size, f"extent({ours.name}, {axis})") for axis, size in enumerate(buffer.shape)]
                sizes += [(size, f"stride({ours.name}, {axis})") for axis, size in enumerate(buffer.strides)]
                if not buffer.strides and ours.array and not ours.array.dense:
                    raise ContractError(contract, f"'{contract.name}' takes '{ours.name}' as a contiguous array")
        for size, spelled in sizes:
            if isinstance(size, tir.Var):
                self.values.setdefault(size.name, spelled)
        self.requirements = [
            f"{spelled} == {self.spell(size)}" for size, spelled in sizes if self.spell(size) != spelled
        ]

    def check_type(self, ours: Parameter, dtype: object, rank: int | None) -> None:
        if (ours.type.scalar, ours.array.rank if ours.array else None) != (scalar_name(dtype), rank):
            shape = "" if rank is None else f"[{', '.join('?' * rank)}]"
            raise ContractError(
                self.contract, f"'{self.contract.name}' takes '{ours.name}' as {scalar_name(dtype)}{shape}"
            )

    def is_natural(self, value: Any) -> bool:
        kind = type(value).__name__
        if kind in OPERATORS:
            return kind != "Sub" and self.is_natural(value.a) and self.is_natural(value.b)
        return self.is_natural(value.value) if kind == "Cast" else bool(re.match(r"\d|extent\(", self.spell(value)))

    @staticmethod
    def keeps_value(cast: Any) -> bool:
        """A contract's integers do not wrap."""
        given, wanted = scalar_name(cast.value.dtype), scalar_name(cast.dtype)
        return given[0] + wanted[0] in ("ii", "uu", "ui") and int(given[1:]) < int(wanted[1:])

    def spell(self, value: Any) -> str:
        kind = type(value).__name__
        if kind == "IntImm":
            return str(value.value)
        if kind == "Cast" and self.keeps_value(value):
            return self.spell(value.value)
        if kind.startswith("Floor") and not (self.is_natural(value.a) and self.is_natural(value.b)):
            a, b = self.spell(value.a), self.spell(value.b)
            quotient = f"({a} / {b} - ({a} % {b} != 0 && ({a} < 0) != ({b} < 0) ? 1 : 0))"
            return quotient if kind == "FloorDiv" else f"({a} - {b} * {quotient})"
        if kind in OPERATORS:
            return OPERATORS[kind].format(self.spell(value.a), self.spell(value.b))
        if isinstance(value, tir.Var) and value.name in self.values:
            return self.values[value.name]
        raise ContractError(self.contract, f"a launch of '{self.contract.name}' cannot compute {value}")

    def add_descriptor(self, name: Any, _type: Any, rank: Any, address: Any, *rest: Any) -> None:
        """The arguments of cuTensorMapEncodeTiled, whose axes go from the last to the first."""
        count, buffer = int(rank), self.arrays.get(getattr(address, "name", ""))
        extents, _, box, steps = (rest[part * count : (part + 1) * count][::-1] for part in range(4))
        interleave, swizzle, _, fill = map(int, rest[4 * count :])
        is_plain = interleave == fill == 0 and all(int(step) == 1 for step in steps)
        if buffer is None or not is_plain or [*map(self.spell, extents)] != [*map(self.spell, buffer.shape)]:
            advice = 'pass_configs={"tl.disable_tma_lower": True} avoids it'
            raise ContractError(
                self.contract, f"'{self.contract.name}' has a tensor map that reshapes its array; {advice}"
            )
        self.values[name.name] = (
            f"descriptor({self.spell(address)}, {SWIZZLES[swizzle]}, {', '.join(map(self.spell, box))})"
        )

    def step_for(self, value: Any) -> str:
        is_computed = scalar_name(value.dtype)[0] in "iu" and not self.spell(value).isidentifier()
        return f"{scalar_name(value.dtype)}({self.spell(value)})" if is_computed else self.spell(value)


def find_nodes(statement: Any, kinds: type | tuple[type, ...]) -> list[Any]:
    nodes: list[Any] = []
    tir.stmt_functor.post_order_visit(statement, nodes.append)
    return [node for node in nodes if isinstance(node, kinds)]


def packed_calls(statements: list[Any]) -> list[tuple[str, list[Any]]]:
    return [
        (str(call.args[0].value), list(call.args)[1:])
        for statement in statements
        for call in find_nodes(statement, tir.Call)
        if "tvm_call_packed" in getattr(call.op, "name", "")
    ]


def compile_function(function: Any, contract: Contract, target: Target) -> list[Unit]:
    if not contract.is_kernel:
        raise ContractError(contract, f"'{contract.name}' is a kernel, so its contract starts with 'kernel'")
    contract.check_options(LANGUAGE, [])
    # What `@tilelang.autotune` would choose comes from the contract.
    function = getattr(function, "jit_impl", function)
    program = build_program(function, contract)
    host = HostCode(contract, program)
    settings = {**(program.attrs or {}).get("tilelang_pass_configs", {}), **(function.pass_configs or {})}
    machine = tvm.target.Target({"kind": "cuda", "arch": target.name})
    with tvm.transform.PassContext(opt_level=3, config=settings), machine:
        lowered = tilelang.lower(program, target=machine)

    kernels = {name.name_hint: kernel for name, kernel in lowered.device_mod.functions.items()}
    bodies = [each.body for each in lowered.host_mod.functions.values()]
    control = [node for body in bodies for node in find_nodes(body, (tir.For, tir.While, tir.IfThenElse))]
    if any(name in kernels for name, _ in packed_calls(control)):
        raise ContractError(
            contract, f"'{contract.name}' launches in a loop or under a condition, and must launch once"
        )
    calls = packed_calls(bodies)
    launches = [call for call in calls if call[0] in kernels]
    if len(launches) != 1:
        raise ContractError(contract, f"'{contract.name}' makes {len(launches)} launches, and must make one")
    for name, arguments in calls:
        if name == "__tvm_tensormap_create_tiled":
            host.add_descriptor(*arguments)
    ((entry, arguments),) = launches
    count = len(kernels[entry].params)
    tags = [str(tag) for tag in kernels[entry].attrs["tirx.kernel_launch_params"]]
    if len(tags) != len(arguments) - count or not all(
        tag.startswith(("blockIdx", "threadIdx")) or "dyn_shared" in tag for tag in tags
    ):
        raise ContractError(
            contract,
            f"'{contract.name}' is launched with {', '.join(tags)}, not only a grid, a block and shared memory",
        )
    sizes = {tag: host.spell(size) for tag, size in zip(tags, arguments[count:], strict=True)}

    options = nvcc.default_compile_options(function.compile_flags) + ["--use_fast_math"] * bool(
        settings.get("tl.enable_fast_math")
    )
    code = nvcc.compile_cuda(lowered.kernel_source, "ptx", [f"-arch={target.name}"], options)
    recipe = ", ".join(map(host.step_for, arguments[:count]))
    # Its lines are those of a temporary file, whose name would differ from link to link.
    ptx = re.sub(r'"[^"]*/tvm_kernels\.cu"', f'"{contract.function}(CUDA C++ of TileLang)"', bytes(code).decode())
    ptx = ptx.replace(entry, contract.symbol)
    unit = Unit(LANGUAGE, contract.symbol, ptx, {contract.symbol: recipe}, requirements=host.requirements)
    unit.grid, unit.block = ([sizes.get(f"{what}.{axis}", "1") for axis in "xyz"] for what in ("blockIdx", "threadIdx"))
    unit.shared = next((int(size) for tag, size in sizes.items() if "dyn_shared" in tag), 0)
    return [unit]


def type_name(value: object) -> object:
    """A constant that is a type, as TileLang spells it."""
    if not isinstance(value, TypeName):
        return value
    names = {ours: theirs for theirs, ours in SCALARS.items()}
    return tilelang.language.dtype(names.get(value) or {"i": "int", "u": "uint", "f": "float"}[value[0]] + value[1:])
