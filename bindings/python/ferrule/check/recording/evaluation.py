"""Evaluates the integer arithmetic of Python code symbolically, and calls none of the program's functions.

None stands for a value that is not known.
"""

import ast
import builtins
import functools
import inspect
import linecache
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from ferrule.check.expressions import OPERATORS, SPELLINGS, Expression, conjuncts, negation, number
from ferrule.check.launches import Hints

FUNCTIONS = {"cdiv": "ceil_div", "ceil_div": "ceil_div", "ceildiv": "ceil_div", "next_power_of_2": "next_pow2"}
"""By the names that Triton and others give them."""

MOST_NESTED_CALLS = 2

ALLOCATORS = re.compile(r"contiguous|(new_)?(empty|zeros|ones|full|rand|randn|device_array)(_like)?")


@dataclass(frozen=True)
class Number:
    value: int
    expression: Expression


@dataclass(frozen=True)
class Ratio:
    """Of `/`, on its way to `math.ceil`."""

    top: Number
    bottom: Number


@dataclass(frozen=True)
class Thing:
    """One of the program's objects. Of an array that the function has allocated, it also has the extents."""

    value: Any
    label: str
    extents: tuple["Value", ...] = ()
    is_dense: bool = False


@dataclass(frozen=True)
class Result:
    """Of a call that was not followed. If it turns out to be an array, one of these may be its shape."""

    shapes: tuple[tuple["Value", ...], ...]
    is_dense: bool


@dataclass(frozen=True)
class Closure:
    node: ast.Lambda | ast.FunctionDef


Value = Number | Ratio | Thing | Result | Closure | tuple["Value", ...] | dict[str, "Value"] | None


@functools.cache
def parse_file(path: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(path)))


@functools.cache
def definition_of(code: CodeType) -> ast.Lambda | ast.FunctionDef | None:
    """Nothing if another starts on the same line."""
    found = [
        node
        for node in ast.walk(parse_file(code.co_filename))
        if isinstance(node, ast.Lambda | ast.FunctionDef)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(each.lineno for each in [node, *getattr(node, "decorator_list", ())]) == code.co_firstlineno
    ]
    return found[0] if len(found) == 1 else None


def start_of(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def assigned_in(nodes: Sequence[ast.AST]) -> list[ast.Name]:
    inner = (each for node in nodes for each in ast.walk(node))
    return [each for each in inner if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]


def apply(symbol: str, *operands: Value) -> Number | None:
    numbers = [each for each in operands if isinstance(each, Number)]
    if len(numbers) != len(operands) or (symbol in ("/", "%", "ceil_div") and numbers[1].value <= 0):
        return None
    value = int(OPERATORS[symbol][1](*(each.value for each in numbers)))
    expression: Expression = symbol, *(each.expression for each in numbers)
    match list(expression):
        case _ if all(each.expression[0] == "number" for each in numbers):
            return Number(value, number(value))
        case ("/", ("-", ("+", top, step), ("number", 1)) | ("+", top, ("-", step, ("number", 1))), by) if step == by:
            return Number(value, ("ceil_div", top, by))
        case ("/", ("+", top, ("number", less)), ("number", by)) if less == by - 1:
            return Number(value, ("ceil_div", top, number(by)))
        case ("*", ("number", 1), other) | ("*", other, ("number", 1)):
            return Number(value, other)
    return Number(value, expression)


def fold(symbol: str, operands: Sequence[Value]) -> Value:
    return functools.reduce(lambda a, b: apply(symbol, a, b), operands) if operands else None


def literal(value: int) -> Number:
    return Number(int(value), number(value))


def shape_of(value: object) -> tuple[int, ...] | None:
    is_array = hasattr(type(value), "shape") or "shape" in getattr(value, "__dict__", ())
    return tuple(getattr(value, "shape", ())) if is_array and hasattr(value, "dtype") else None


@dataclass
class Frame:
    """A function that is making `call`, with the values that its variables have there."""

    body: list[ast.stmt]
    call: ast.Call
    values: dict[str, object]
    last_assigned: dict[str, tuple[int, int]] = field(init=False)

    def __post_init__(self) -> None:
        self.last_assigned = {}
        for statement in (each for top in self.body for each in ast.walk(top)):
            is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign)
            if is_simple and isinstance(statement, ast.stmt) and start_of(statement) < start_of(self.call):
                end = statement.end_lineno or 0, statement.end_col_offset or 0
                for target in assigned_in([statement]) if end <= start_of(self.call) else ():
                    self.last_assigned[target.id] = max(end, self.last_assigned.get(target.id, end))

    def has_value_at(self, use: ast.Name) -> bool:
        return use.id in self.values and self.last_assigned.get(use.id, (0, 0)) <= start_of(use)

    def holds_call(self, statements: Sequence[ast.stmt]) -> bool:
        return any(node is self.call for statement in statements for node in ast.walk(statement))


class Evaluator:
    def __init__(
        self, hints: Hints, arrays: dict[int, str], scope: dict[str, Any], frame: Frame | None, depth: int = 0
    ) -> None:
        """`arrays` names the launch's arrays, by their ids. `scope` has the globals."""
        self.hints = hints
        self.arrays = arrays
        self.scope = scope
        self.frame = frame
        self.depth = depth
        self.variables: dict[str, Value] = {}
        self.result: Value = None

    # Statements

    def run(self, body: Sequence[ast.stmt]) -> bool:
        """Returns whether it has got to the launch, or to a `return`."""
        return any(self.execute(statement) for statement in body)

    def execute(self, statement: ast.stmt) -> bool:
        holds_call = self.frame is not None and self.frame.holds_call([statement])
        match statement:
            case ast.If(test, body, otherwise):
                return self.branch(test, body, otherwise)
            case ast.With(_, body) | ast.Try(body):
                return self.run(body) or holds_call
            case ast.For(_, _, body) | ast.While(_, body) if holds_call:
                self.forget([statement])
                self.run(body)
            case _ if holds_call:
                pass
            case ast.Return(value):
                self.result = self.evaluate(value) if value else None
                return True
            case ast.Assign(targets, value):
                computed = self.evaluate(value)
                for target in targets:
                    self.assign(target, computed)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.evaluate(value))
            case ast.AugAssign(ast.Name(variable) as target, op, value) if type(op) in SPELLINGS:
                self.assign(target, apply(SPELLINGS[type(op)], self.variables.get(variable), self.evaluate(value)))
            case ast.Assert(test):
                self.note_fact(self.evaluate(test))
            case ast.FunctionDef(function):
                self.variables[function] = Closure(statement)
            case _:
                self.forget([statement])
        return holds_call

    def branch(self, test: ast.expr, body: list[ast.stmt], otherwise: list[ast.stmt]) -> bool:
        condition = self.evaluate(test)
        self.note_fact(condition)
        for side in (body, otherwise):
            if self.frame is not None and self.frame.holds_call(side):
                return self.run(side)
        is_true = self.truth(condition)
        if is_true is not None:
            # A function that has got to its launch has not returned before.
            return self.run(body if is_true else otherwise) and self.frame is None
        self.forget([*body, *otherwise])
        inner = (node for statement in [*body, *otherwise] for node in ast.walk(statement))
        return self.frame is None and any(isinstance(node, ast.Return) for node in inner)

    def note_fact(self, condition: Value) -> None:
        if isinstance(condition, Number) and condition.expression[0] != "number":
            self.hints.facts += conjuncts(condition.expression if condition.value else negation(condition.expression))

    def forget(self, statements: Sequence[ast.stmt]) -> None:
        self.variables |= dict.fromkeys(target.id for target in assigned_in(statements))

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            # In a script, `n = 1000` is a size like any other.
            if isinstance(value, Number) and value.expression[0] == "number" and self.frame is not None:
                value = self.lift(value.value, target.id, is_literal=True)
            self.variables[target.id] = value
            if isinstance(value, Number) and self.frame is not None and target.id.strip("_"):
                self.hints.variables[target.id] = value.expression
        elif isinstance(target, ast.Tuple | ast.List):
            is_whole = isinstance(value, tuple) and len(value) == len(target.elts)
            for at, element in enumerate(target.elts):
                self.assign(element, value[at] if is_whole and isinstance(value, tuple) else None)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, None)

    # The program's objects

    def lift(self, value: object, label: str, is_literal: bool = False) -> Value:
        if type(value).__name__ == "constexpr":
            value = vars(value)["value"]
        if isinstance(value, int):
            while self.hints.unknowns.setdefault(label, int(value)) != value:
                label += "'"
            if is_literal and label not in self.hints.literals:
                self.hints.literals.append(label)
            return Number(int(value), ("unknown", label))
        if isinstance(value, tuple | list) and len(value) <= 8:
            return tuple(self.lift(each, f"{label}[{at}]", is_literal) for at, each in enumerate(value))
        return Thing(value, label)

    def load(self, use: ast.Name) -> Value:
        computed = self.variables.get(use.id)
        if self.frame is not None and self.frame.has_value_at(use):
            actual = self.frame.values[use.id]
            if not agrees(computed, actual):
                lifted = self.lift(actual, use.id)
                if isinstance(lifted, Thing) and isinstance(computed, Result):
                    lifted = Thing(actual, use.id, matching_shape(computed, shape_of(actual)), computed.is_dense)
                self.assign(use, computed := lifted)
        elif use.id not in self.variables and not (self.frame and use.id in self.frame.values):
            is_defined = use.id in self.scope or hasattr(builtins, use.id)
            return (
                self.lift(self.scope.get(use.id, getattr(builtins, use.id, None)), use.id, True) if is_defined else None
            )
        return computed

    def sizes(self, array: Thing, kind: str) -> tuple[Value, ...]:
        """Its extents or its strides."""
        actual = tuple(array.value.shape if kind == "extent" else array.value.stride())
        if parameter := self.arrays.get(id(array.value)):
            return tuple(Number(size, (kind, parameter, axis)) for axis, size in enumerate(actual))
        known = array.extents if kind == "extent" and array.extents else (None,) * len(actual)
        return tuple(known[at] or self.lift(size, f"{array.label}.{kind}({at})") for at, size in enumerate(actual))

    def count(self, array: Thing) -> Value:
        total = fold("*", [literal(1), *self.sizes(array, "extent")])
        parameter = self.arrays.get(id(array.value))
        return Number(total.value, ("count", parameter)) if parameter and isinstance(total, Number) else total

    def attribute(self, owner: Value, field: str) -> Value:
        if not isinstance(owner, Thing):
            return None
        if (shape := shape_of(owner.value)) is not None:
            if field == "size" and not callable(owner.value.size):
                return self.count(owner)
            return self.sizes(owner, "extent") if field == "shape" else literal(len(shape)) if field == "ndim" else None
        # A property could do anything.
        members = getattr(owner.value, "__dict__", {})
        label = f"{owner.label}.{field}"
        return self.lift(members[field], label, inspect.ismodule(owner.value)) if field in members else None

    # Expressions

    def truth(self, value: Value) -> bool | None:
        if isinstance(value, Thing) and value.value is None:
            return False
        return bool(value.value) if isinstance(value, Number) else None

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Value]:
        """It stops at a `*` of unknown length."""
        values: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.evaluate(node))
            elif isinstance(several := self.evaluate(node.value), tuple):
                values += several
            else:
                break
        return values

    def evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value):
                return literal(value) if isinstance(value, int) else Thing(value, repr(value))
            case ast.Name():
                return self.load(node)
            case ast.Tuple(elements) | ast.List(elements):
                return tuple(self.evaluate_all(elements))
            case ast.Lambda():
                return Closure(node)
            case ast.Attribute(owner, field):
                return self.attribute(self.evaluate(owner), field)
            case ast.Subscript(owner, index):
                return self.subscript(self.evaluate(owner), index)
            case ast.UnaryOp(ast.USub(), operand):
                return apply("-", literal(0), self.evaluate(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return apply("!", self.evaluate(operand))
            case ast.BinOp(left, op, right):
                return self.binary(self.evaluate(left), op, self.evaluate(right))
            case ast.BoolOp(op, operands):
                return fold(SPELLINGS[type(op)], self.evaluate_all(operands))
            case ast.Compare(first, ops, others):
                sides = self.evaluate_all([first, *others])
                return fold("&&", [compare(*each) for each in zip(sides, ops, sides[1:], strict=False)])
            case ast.IfExp(test, body, otherwise):
                is_true = self.truth(self.evaluate(test))
                return None if is_true is None else self.evaluate(body if is_true else otherwise)
            case ast.Call():
                return self.call(node)
        return None

    def subscript(self, owner: Value, index: ast.expr) -> Value:
        if isinstance(owner, dict):
            return owner.get(index.value) if isinstance(index, ast.Constant) and isinstance(index.value, str) else None
        if not isinstance(owner, tuple):
            return None
        if isinstance(index, ast.Slice):
            bounds = [self.evaluate(each) if each else None for each in (index.lower, index.upper, index.step)]
            return owner[slice(*(each.value if isinstance(each, Number) else None for each in bounds))]
        at = self.evaluate(index)
        return owner[at.value] if isinstance(at, Number) and -len(owner) <= at.value < len(owner) else None

    def binary(self, left: Value, op: ast.operator, right: Value) -> Value:
        match left, op, right:
            case tuple(), ast.Add(), tuple():
                return left + right
            case Number(), ast.Div(), Number():
                return Ratio(left, right)
            case Number(base, ("number", _)), ast.Pow(), Number(power, ("number", _)) if 0 <= power < 64:
                return literal(base**power)
            case Number(), ast.LShift() | ast.RShift(), Number(bits, ("number", _)) if 0 <= bits < 64:
                return apply("*" if isinstance(op, ast.LShift) else "/", left, literal(1 << bits))
        return apply(SPELLINGS[type(op)], left, right) if type(op) in SPELLINGS else None

    def call(self, node: ast.Call) -> Value:
        arguments = self.evaluate_all(node.args)
        keywords = {keyword.arg: self.evaluate(keyword.value) for keyword in node.keywords if keyword.arg}
        word = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
        owner = self.evaluate(node.func.value) if isinstance(node.func, ast.Attribute) else None
        if isinstance(owner, Thing) and shape_of(owner.value) is not None:
            value = self.call_method(owner, word, arguments)
        elif isinstance(owner, dict) and word == "get":
            value = self.subscript(owner, node.args[0])
        else:
            value = self.call_function(word, arguments) or self.call_helper(
                self.evaluate(node.func), arguments, keywords
            )
        if value is not None:
            return value
        is_dense = ALLOCATORS.fullmatch(word) is not None
        if word.endswith("_like") and arguments and isinstance(arguments[0], Thing) and shape_of(arguments[0].value):
            return Result((self.sizes(arguments[0], "extent"),), is_dense)
        given = [*arguments[:1], keywords.get("size"), keywords.get("shape")]
        return Result((*(each for each in given if isinstance(each, tuple)), tuple(arguments)), is_dense)

    def call_method(self, array: Thing, word: str, arguments: list[Value]) -> Value:
        match word, arguments:
            case ("size" | "stride", []):
                return self.sizes(array, "extent" if word == "size" else "stride")
            case ("size" | "stride", [Number(axis)]) if -len(array.value.shape) <= axis < len(array.value.shape):
                return self.sizes(array, "extent" if word == "size" else "stride")[axis]
            case ("numel" | "nelement", []):
                return self.count(array)
            case ("dim", []):
                return literal(len(array.value.shape))
            case ("element_size", []):
                return self.lift(array.value.element_size(), f"{array.label}.element_size()")
            case ("contiguous" | "clone" | "to" | "float" | "detach", _):
                return Result((self.sizes(array, "extent"),), word == "contiguous")
        return None

    def call_function(self, word: str, arguments: list[Value]) -> Value:
        match word, arguments:
            case _ if word in FUNCTIONS and len(arguments) == (1 if FUNCTIONS[word] == "next_pow2" else 2):
                return apply(FUNCTIONS[word], *arguments)
            case ("min" | "max", [_, _, *_]):
                return fold(word, arguments)
            case ("prod", [tuple(factors)]):
                return fold("*", [literal(1), *factors])
            case ("ceil", [Ratio(top, bottom)]):
                return apply("ceil_div", top, bottom)
            case ("floor" | "int", [Ratio(top, bottom)]):
                return apply("/", top, bottom)
            case ("int" | "int32" | "int64" | "uint32" | "uint64" | "constexpr" | "tuple" | "list", [same]):
                return same if isinstance(same, Number | tuple) else None
            case ("len", [tuple(elements)]):
                return literal(len(elements))
            case ("len", [Thing(value) as array]) if shape_of(value):
                return self.sizes(array, "extent")[0]
        return None

    def call_helper(self, callee: Value, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        """A function of the program's that computes sizes from sizes is evaluated too."""
        if isinstance(callee, Closure):
            return self.call_closure(callee, arguments)
        function = inspect.unwrap(callee.value) if isinstance(callee, Thing) and callable(callee.value) else None
        has_sizes = any(isinstance(each, Number) for each in [*arguments, *keywords.values()])
        if not inspect.isfunction(function) or not has_sizes or self.depth == MOST_NESTED_CALLS:
            return None
        return self.call_defined(function, arguments, keywords)

    def call_defined(self, function: Any, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        node = definition_of(function.__code__)
        if node is None:
            return None
        inner = Evaluator(self.hints, self.arrays, function.__globals__, None, self.depth + 1)
        defaults = zip(reversed(node.args.args), reversed(function.__defaults__ or ()), strict=False)
        inner.variables = {each.arg: self.lift(value, each.arg, True) for each, value in defaults} | keywords
        return inner.call_body(node, arguments)

    def call_closure(self, closure: Closure, arguments: list[Value]) -> Value:
        """It sees the variables as they are at the launch."""
        if self.depth == MOST_NESTED_CALLS:
            return None
        inner = Evaluator(self.hints, self.arrays, self.scope, None, self.depth + 1)
        used = {node.id for node in ast.walk(closure.node) if isinstance(node, ast.Name)}
        for variable in sorted(used):
            line, column = start_of(self.frame.call) if self.frame else (0, 0)
            inner.variables[variable] = self.load(ast.Name(variable, ast.Load(), lineno=line, col_offset=column))
        return inner.call_body(closure.node, arguments)

    def call_body(self, node: ast.Lambda | ast.FunctionDef, arguments: list[Value]) -> Value:
        names = [each.arg for each in node.args.posonlyargs + node.args.args]
        self.variables = dict.fromkeys(names) | self.variables | dict(zip(names, arguments, strict=False))
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body)
        self.run(node.body)
        return self.result


def compare(left: Value, op: ast.cmpop, right: Value) -> Value:
    if isinstance(op, ast.Is | ast.IsNot) and isinstance(right, Thing) and right.value is None:
        if left is None or isinstance(left, Result):
            return None
        return literal((isinstance(left, Thing) and left.value is None) == isinstance(op, ast.Is))
    if isinstance(op, ast.Eq) and isinstance(left, tuple) and isinstance(right, tuple) and len(left) == len(right):
        return fold("&&", [apply("==", *pair) for pair in zip(left, right, strict=True)])
    return apply(SPELLINGS[type(op)], left, right) if type(op) in SPELLINGS else None


def agrees(computed: Value, actual: object) -> bool:
    match computed:
        case Number(value):
            return isinstance(actual, int) and value == actual
        case Thing(value):
            return value is actual
        case tuple() if isinstance(actual, tuple | list) and len(computed) == len(actual):
            return all(part is None or agrees(part, each) for part, each in zip(computed, actual, strict=True))
    return isinstance(computed, Closure)


def matching_shape(result: Result, actual: tuple[int, ...] | None) -> tuple[Value, ...]:
    """An extent of -1, or one that is not known, matches any."""
    for shape in result.shapes if actual else ():
        known = tuple(each if isinstance(each, Number) and each.value >= 0 else None for each in shape)
        if actual and len(known) == len(actual) and any(known):
            pairs = zip(known, actual, strict=True)
            if all(each is None or each.value == extent for each, extent in pairs):
                return known
    return ()
