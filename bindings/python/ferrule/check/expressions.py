"""Integer expressions of the contract language, as nested tuples: ("+", ("name", "n"), ("number", 1)).

A hint from a launching function also has these leaves: ("extent", array, axis), ("stride", array, axis),
("count", array), and ("unknown", label) for a value whose origin was not seen.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Expression = tuple[Any, ...]

LEAVES = ("number", "name", "extent", "stride", "count", "unknown")


def divide(a: int, b: int) -> int:
    """As in C."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def next_pow2(a: int) -> int:
    return 1 << (max(a, 1) - 1).bit_length()


OPERATORS: dict[str, tuple[int, Callable[..., int]]] = {
    "||": (1, lambda a, b: bool(a or b)),
    "&&": (2, lambda a, b: bool(a and b)),
    "==": (3, operator.eq),
    "!=": (3, operator.ne),
    "<": (4, operator.lt),
    "<=": (4, operator.le),
    ">": (4, operator.gt),
    ">=": (4, operator.ge),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, divide),
    "%": (6, lambda a, b: a - divide(a, b) * b),
    "!": (7, operator.not_),
    "min": (8, min),
    "max": (8, max),
    "ceil_div": (8, lambda a, b: -(-a // b)),
    "next_pow2": (8, next_pow2),
}
"""Each with its precedence."""

SPELLINGS: dict[type[ast.AST], str] = {
    ast.Or: "||",
    ast.And: "&&",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "/",
    ast.Mod: "%",
}
"""Of Python's operators."""

OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


def number(value: int) -> Expression:
    return "number", int(value)


def name(text: str) -> Expression:
    return "name", text


def product(factors: Iterable[Expression]) -> Expression:
    kept = [factor for factor in factors if factor != number(1)]
    return functools.reduce(lambda a, b: ("*", a, b), kept) if kept else number(1)


def joined(symbol: str, parts: Iterable[Expression]) -> Expression:
    return functools.reduce(lambda a, b: (symbol, a, b), parts)


def negation(condition: Expression) -> Expression:
    if condition[0] == "!":
        return tuple(condition[1])
    return (OPPOSITES[condition[0]], *condition[1:]) if condition[0] in OPPOSITES else ("!", condition)


def conjuncts(condition: Expression) -> list[Expression]:
    return conjuncts(condition[1]) + conjuncts(condition[2]) if condition[0] == "&&" else [condition]


def parts(expression: Expression) -> Iterator[Expression]:
    """Itself, and all that is in it."""
    yield expression
    for operand in expression[1:] if expression[0] not in LEAVES else ():
        yield from parts(operand)


def names_in(*expressions: Expression) -> list[str]:
    return list(dict.fromkeys(part[1] for each in expressions for part in parts(each) if part[0] == "name"))


def substitute(expression: Expression, replacements: Mapping[Expression, Expression]) -> Expression:
    if expression in replacements or expression[0] in LEAVES:
        return replacements.get(expression, expression)
    return expression[0], *(substitute(operand, replacements) for operand in expression[1:])


def evaluate(expression: Expression, leaf: Callable[[Expression], int | None]) -> int | None:
    """None if a leaf has no value, or a divisor is zero."""
    if expression[0] in LEAVES:
        return int(expression[1]) if expression[0] == "number" else leaf(expression)
    operands = [evaluate(operand, leaf) for operand in expression[1:]]
    try:
        return None if None in operands else int(OPERATORS[expression[0]][1](*operands))
    except ZeroDivisionError:
        return None


def value_of(expression: Expression, values: Mapping[str, int]) -> int | None:
    return evaluate(expression, lambda leaf: values.get(leaf[1]))


def spell(expression: Expression, around: int = 0) -> str:
    symbol, *operands = expression
    if symbol in LEAVES:
        return str(operands[0])
    precedence = OPERATORS[symbol][0]
    if symbol.isidentifier():
        return f"{symbol}({', '.join(map(spell, operands))})"
    if symbol == "!":
        return "!" + spell(operands[0], precedence)
    # Parentheses around `&&` inside `||` spare the reader a thought.
    left = spell(operands[0], precedence + 2 * (symbol == "||" and operands[0][0] == "&&"))
    right = spell(operands[1], precedence + 1 + (symbol == "||"))
    return f"({left} {symbol} {right})" if precedence < around else f"{left} {symbol} {right}"


def parse(text: str) -> Expression | None:
    """Of arithmetic, comparisons and functions. None for anything else."""

    def convert(node: ast.expr) -> Expression:
        match node:
            case ast.Constant(int(value)):
                return number(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
                return number(-value)
            case ast.Name(identifier):
                return name(identifier)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in SPELLINGS:
                return SPELLINGS[type(op)], convert(left), convert(right)
            case ast.BinOp(left, ast.Div(), right):
                return "/", convert(left), convert(right)
            case ast.Call(ast.Name("extent" | "stride" as kind), [ast.Name(array), ast.Constant(int(axis))]):
                return kind, array, axis
            case ast.Call(ast.Name(function), operands) if function in OPERATORS:
                return function, *map(convert, operands)
        raise SyntaxError(text)

    try:
        return convert(ast.parse(text, mode="eval").body)
    except SyntaxError:
        return None


def identifier(text: str) -> str:
    """The nearest name that a contract can have."""
    word = re.sub(r"[^A-Za-z0-9_]", "_", text)
    return f"{word}_" if word in ("true", "false", "none") else f"_{word}" if word[:1].isdigit() else word
