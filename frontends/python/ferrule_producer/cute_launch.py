"""Finds what a `@cute.jit` function launches, by running its host code on symbols.

That code is MLIR in the LLVM dialect. It computes the grid from the tensors' extents, fills CUDA's launch configuration
and the kernel's parameters in local variables, and calls the driver. Its loops only search the launch's attributes, so
all of its branches are decided by constants.
"""

import operator
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


class UnsupportedError(Exception):
    """The host code does what a contract cannot say."""


@dataclass(frozen=True)
class Symbol:
    """An expression of the contract's. Its `form` has a {} for each operand."""

    form: str
    operands: tuple["Value", ...] = ()
    bounds: tuple[int, int] = (0, 1)
    """Its least and its greatest value."""

    def __str__(self) -> str:
        return self.form.format(*self.operands)


@dataclass(frozen=True)
class Real:
    """An f32 that the host computes from one value and constants, such as `scale * 1.44` or `1.0 / n`. A recipe has no
    arithmetic on floats, so the launch passes that value, and the kernel does the rest."""

    step: str
    instructions: tuple[str, ...] = ()
    """PTX that works on the register `value`."""


@dataclass(frozen=True)
class Address:
    variable: dict[tuple[int, ...], "Value"] = field(default_factory=dict)
    path: tuple[int, ...] = (0,)

    def at(self, *indices: int) -> "Value":
        return self.variable.get(self.path + indices)


Value = Any
"""An int, a float for a constant f32, a Symbol, a Real, an Address, a list for a struct, or None if it is unknown."""


@dataclass
class Launch:
    grid: list[Value]
    block: list[Value]
    shared: Value
    attributes: dict[int, Value]
    """The first field of each, by CUDA's number for it."""
    arguments: list[tuple[Value, Any]]
    """Each with its MLIR type."""
    requirements: list[str]
    """Where these hold, none of the host's integers has wrapped."""


def divide(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


ARITHMETIC: dict[str, tuple[str, Callable[[int, int], int]]] = {
    "add": ("({} + {})", operator.add),
    "sub": ("({} - {})", operator.sub),
    "mul": ("({} * {})", operator.mul),
    "sdiv": ("({} / {})", divide),
    "srem": ("({} % {})", lambda a, b: a - divide(a, b) * b),
    "intr.smin": ("min({}, {})", min),
    "intr.smax": ("max({}, {})", max),
}
COMPARISONS = [
    ("==", operator.eq),
    ("!=", operator.ne),
    ("<", operator.lt),
    ("<=", operator.le),
    (">", operator.gt),
    (">=", operator.ge),
]
"""By LLVM's number for a predicate. The unsigned ones follow, in the same order as the last four."""


def bounds_of(value: Value) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value.bounds


def range_of(bits: int, is_signed: bool) -> tuple[int, int]:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed else (0, (1 << bits) - 1)


def is_natural(value: Value) -> bool:
    return bounds_of(value)[0] >= 0


def compute(name: str, a: Value, b: Value) -> Value:
    form, function = ARITHMETIC[name]
    if isinstance(a, int) and isinstance(b, int):
        return function(a, b)
    if name == "srem" or (name == "sdiv" and bounds_of(b)[0] <= 0):
        size = max(map(abs, bounds_of(a)))
        return Symbol(form, (a, b), (0 if is_natural(a) and is_natural(b) else -size, size))
    corners = [function(left, right) for left in bounds_of(a) for right in bounds_of(b)]
    return Symbol(form, (a, b), (min(corners), max(corners)))


def as_arithmetic(name: str, a: Value, b: Value) -> Value:
    """What the optimiser has made of a product or a division, where it knew an operand's sign."""
    if name == "shl":
        return compute("mul", a, 1 << b) if isinstance(b, int) else None
    if not (is_natural(a) and is_natural(b)):
        return None
    if name in ("lshr", "ashr") and isinstance(b, int):
        return compute("sdiv", a, 1 << b)
    if name == "and" and isinstance(b, int) and b & (b + 1) == 0:
        return compute("srem", a, b + 1)
    return compute(f"s{name[1:]}", a, b) if name in ("udiv", "urem") else None


def compare(predicate: int, a: Value, b: Value) -> Value:
    sign, function = COMPARISONS[predicate - 4 * (predicate >= len(COMPARISONS))]
    if predicate >= len(COMPARISONS) and not (is_natural(a) and is_natural(b)):
        return None
    if isinstance(a, int) and isinstance(b, int):
        return int(function(a, b))
    return 0 if (sign, b) == ("<", 0) and is_natural(a) else Symbol(f"({{}} {sign} {{}})", (a, b))


def select(condition: Value, yes: Value, no: Value) -> Value:
    if isinstance(condition, int):
        return yes if condition else no
    if isinstance(no, Symbol) and no.form == ARITHMETIC["sdiv"][0] and is_natural(no):
        size, step = no.operands
        if (condition, yes) == (compare(1, size, compute("mul", no, step)), compute("add", no, 1)):
            return Symbol("ceil_div({}, {})", (size, step), (0, bounds_of(size)[1]))
    ends = (*bounds_of(yes), *bounds_of(no))
    return Symbol("({} ? {} : {})", (condition, yes, no), (min(ends), max(ends)))


def float_literal(number: float) -> str:
    """As PTX spells an f32."""
    return "0f" + struct.pack(">f", number).hex()


def constant_real(number: float) -> Real:
    return Real("u32(0)", (f"mov.f32 value, {float_literal(number)};",))


def compute_real(name: str, operands: list[Value]) -> Real | None:
    """With `.rn`, each instruction rounds as the host's does, and is not fused with another."""
    if name not in ("fadd", "fsub", "fmul", "fdiv"):
        return None
    left, right = operands
    if isinstance(right, float):
        source, spelled = left, f"value, {float_literal(right)}"
    elif isinstance(left, float):
        source, spelled = right, f"{float_literal(left)}, value"
    else:
        return None
    if isinstance(source, float):
        source = constant_real(source)
    elif isinstance(source, Symbol) and str(source).isidentifier():
        source = Real(str(source))
    if not isinstance(source, Real):
        return None
    return Real(source.step, (*source.instructions, f"{name[1:]}.rn.f32 value, {spelled};"))


def replaced(whole: Value, path: list[int], part: Value) -> Value:
    if not path:
        return part
    fields = list(whole or [])
    fields += [None] * (path[0] + 1 - len(fields))
    fields[path[0]] = replaced(fields[path[0]], path[1:], part)
    return fields


def numbers_in(attribute: object) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d+", str(attribute).partition(":")[2])]


class Interpreter:
    def __init__(self) -> None:
        self.values: dict[str, Value] = {}
        """By name, since the DSL makes a comparison of two values build IR."""
        self.stored_types: dict[int, Any] = {}
        self.launches: list[Launch] = []
        self.requirements: dict[str, None] = {}

    def run(self, function: Any, arguments: list[Value]) -> list[Launch]:
        block = function.regions[0].blocks[0]
        while True:
            self.values.update(zip((each.get_name() for each in block.arguments), arguments, strict=True))
            *body, last = (each.operation for each in block.operations)
            for step in body:
                result = self.evaluate(step, step.name.removeprefix("llvm."), self.operands_of(step))
                self.values.update({each.get_name(): result for each in step.results})
            arguments = self.operands_of(last)
            if last.name == "llvm.return":
                return self.launches
            if last.name == "llvm.br":
                block = last.successors[0]
            elif last.name == "llvm.cond_br" and isinstance(arguments[0], int):
                first = 1 + len(last.successors[0].arguments)
                block = last.successors[int(not arguments[0])]
                arguments = arguments[1:first] if arguments[0] else arguments[first:]
            else:
                raise UnsupportedError("branches on its arguments")

    def operands_of(self, step: Any) -> list[Value]:
        return [self.values[each.get_name()] for each in step.operands]

    def evaluate(self, step: Any, name: str, operands: list[Value]) -> Value:
        if name == "call":
            return self.call(str(step.attributes["callee"]), operands)
        if name == "mlir.constant":
            value = getattr(step.attributes["value"], "value", None)
            if isinstance(value, float) and str(step.results[0].type) == "f32":
                return value
            return int(value) if isinstance(value, int) else None
        if name == "alloca":
            return Address()
        if name == "insertvalue":
            return replaced(operands[0], numbers_in(step.attributes["position"]), operands[1])
        if name == "store" and isinstance(address := operands[1], Address):
            address.variable[address.path] = operands[0]
            self.stored_types[id(address.variable)] = step.operands[0].type
        if any(operand is None for operand in operands):
            return None
        if name == "load":
            return operands[0].at() if isinstance(operands[0], Address) else None
        if name == "getelementptr":
            return self.index(step, operands[0], operands[1:])
        if name == "extractvalue":
            value = operands[0]
            for index in numbers_in(step.attributes["position"]):
                value = value[index] if value is not None and index < len(value) else None
            return value
        if name.startswith("f") and [str(each.type) for each in step.results] == ["f32"]:
            return compute_real(name, operands)
        if not all(isinstance(operand, int | Symbol) for operand in operands):
            return None
        return self.calculate(step, name, operands)

    def require_exact(self, step: Any, name: str, operands: list[Value]) -> None:
        """A contract's integers are exact, and the host's wrap. A sum, a product or a truncation agrees with the exact
        value in all of its bits, and the launch refuses one that does not fit its step. Any other operation sees the
        difference, so its operands must be in range."""
        if name in ("add", "sub", "mul", "shl", "trunc", "select"):
            return
        is_unsigned = name in ("zext", "udiv", "urem", "lshr") or (
            name == "icmp" and int(step.attributes["predicate"].value) >= len(COMPARISONS)
        )
        for value, operand in zip(operands, step.operands, strict=True):
            if (
                isinstance(value, Symbol)
                and (width := re.fullmatch(r"i(\d\d?)", str(operand.type)))
                and width[1] != "1"
            ):
                low, high = range_of(int(width[1]), not is_unsigned)
                needed = [f"{value} >= {low}"] * (value.bounds[0] < low) + [f"{value} <= {high}"] * (
                    value.bounds[1] > high
                )
                self.requirements |= dict.fromkeys(needed)

    def calculate(self, step: Any, name: str, operands: list[Value]) -> Value:
        self.require_exact(step, name, operands)
        if name in ARITHMETIC:
            return compute(name, *operands)
        if name == "icmp":
            return compare(int(step.attributes["predicate"].value), *operands)
        if name == "select":
            return select(*operands)
        if name == "and" and str(step.results[0].type) == "i1":
            return operands[0] if operands[1] == 1 else Symbol("({} && {})", tuple(operands))
        if len(operands) != 1:
            return as_arithmetic(name, *operands) if len(operands) == 2 else None
        (value,) = operands
        if name == "addrspacecast":
            return value
        if name == "sitofp" and (str(step.operands[0].type), str(step.results[0].type)) == ("i32", "f32"):
            return Real(f"i32({value})", ("cvt.rn.f32.s32 value, value;",))
        is_flag = name == "sext" and str(step.operands[0].type) == "i1"
        if is_flag or not (name in ("sext", "trunc") or (name == "zext" and is_natural(value))):
            return None
        # It is no longer the parameter itself, whose type is another.
        return Symbol("({})", (value,), value.bounds) if str(value).isidentifier() else value

    @staticmethod
    def index(step: Any, base: Value, dynamic: list[Value]) -> Value:
        given = iter(dynamic)
        first, *rest = (
            next(given) if each == -(2**31) else each for each in numbers_in(step.attributes["rawConstantIndices"])
        )
        if not isinstance(base, Address) or not all(isinstance(each, int) for each in (first, *rest)):
            return None
        return Address(base.variable, (*base.path[:-1], base.path[-1] + first, *rest))

    def call(self, callee: str, operands: list[Value]) -> Value:
        if "cudaLaunchKernelEx" not in callee:
            raise UnsupportedError(f"calls {callee.lstrip('@')}")
        configuration, _, table = operands
        grid, block = ([configuration.at(part, axis) for axis in range(3)] for part in (0, 1))
        listed = configuration.at(4).variable
        attributes = {listed[number, 0]: listed.get((number, 2)) for number in range(configuration.at(5))}
        places = [place for _, place in sorted(table.variable.items())]
        arguments = [(place.at(), self.stored_types.get(id(place.variable))) for place in places]
        self.launches.append(Launch(grid, block, configuration.at(2), attributes, arguments, list(self.requirements)))
        return 0
