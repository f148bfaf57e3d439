"""Reads off a launching function's source how it has computed a launch.

    rows, cols = x.shape
    y = torch.empty((rows, cols))
    kernel[(triton.cdiv(rows, 4),)](x, y, x.stride(0), cols)

The function is not run again, and no argument is replaced. Its statements up to the launch are evaluated symbolically,
with the frame's variables standing in wherever that fails. So every symbolic value has a concrete one beside it, by
which the branches are followed. The results are only hints, and inference tests each against all launches.
"""

import ast
import copy
import functools
import itertools
from dataclasses import dataclass, field
from inspect import isfunction
from types import CodeType, FrameType
from typing import Any

from ferrule.check.expressions import Expression, identifier, name
from ferrule.check.launches import Hints, Launch
from ferrule.check.recording.evaluation import Closure, Evaluator, Frame, Number, Thing, Value, parse_file


@dataclass
class Given:
    """The objects behind a launch."""

    values: dict[str, Any]
    """By parameter."""
    heuristics: dict[str, Any] = field(default_factory=dict)
    """The functions that have computed some of them."""


def position_of(node: ast.AST) -> tuple[int | None, ...]:
    return tuple(getattr(node, each, None) for each in ("lineno", "end_lineno", "col_offset", "end_col_offset"))


@functools.cache
def find_call(code: CodeType, offset: int) -> tuple[list[ast.stmt], ast.Call] | None:
    """The call that a frame is making, and the body of the function around it."""
    position = next(itertools.islice(code.co_positions(), offset // 2, None))

    def search(node: ast.AST, body: list[ast.stmt]) -> tuple[list[ast.stmt], ast.Call] | None:
        if isinstance(node, ast.Call) and position_of(node) == position:
            return body, node
        inner = node.body if isinstance(node, ast.FunctionDef) else body
        return next(filter(None, (search(child, inner) for child in ast.iter_child_nodes(node))), None)

    try:
        tree = parse_file(code.co_filename)
    except (SyntaxError, ValueError):
        return None
    return search(tree, tree.body)


def passes_arguments_on(frame: FrameType) -> bool:
    found = find_call(frame.f_code, frame.f_lasti)
    call = found[1] if found else None
    is_own = call is None or isinstance(call.func, ast.Subscript)
    return not is_own and call is not None and any(isinstance(each, ast.Starred) for each in call.args)


def expression_of(value: Value) -> Expression | None:
    return value.expression if isinstance(value, Number) else None


def three_sizes(value: Value) -> list[Expression | None]:
    if not isinstance(value, tuple | Number):
        return [None] * 3
    sizes = value if isinstance(value, tuple) else (value,)
    return [*map(expression_of, sizes), ("number", 1), ("number", 1)][:3]


def read_call(evaluator: Evaluator, call: ast.Call, launch: Launch, meta: dict[str, Value]) -> None:
    hints = evaluator.hints
    keywords = {keyword.arg: evaluator.evaluate(keyword.value) for keyword in call.keywords if keyword.arg}
    positional = evaluator.evaluate_all(call.args)
    shape: list[Value] = []
    if isinstance(call.func, ast.Subscript):
        index = evaluator.evaluate(call.func.slice)
        # Numba's kernel[grid, block, stream, shared]
        shape = list(index) if launch.kernel.sees_shapes and isinstance(index, tuple) else [index]
    elif launch.kernel.language == "CUDA C++":
        # CuPy's kernel(grid, block, args, shared_mem=)
        given = dict(zip(("grid", "block", "args"), positional, strict=False)) | keywords
        shape = [given.get("grid"), given.get("block"), None, given.get("shared_mem")]
        positional, keywords = list(passed) if isinstance(passed := given.get("args"), tuple) else [], {}
    elif launch.kernel.language == "Warp":
        # wp.launch(kernel, dim, inputs, outputs), whose extents follow the kernel's own parameters
        given = dict(zip(("kernel", "dim", "inputs", "outputs"), positional, strict=False)) | keywords
        parts = [given.get(each, ()) for each in ("inputs", "outputs", "dim")]
        positional, keywords = [value for each in parts for value in (each if isinstance(each, tuple) else (each,))], {}
    else:
        return
    names = [argument.name for argument in launch.arguments]
    bound = dict(zip(names, positional, strict=False)) | {identifier(key): value for key, value in keywords.items()}
    for parameter, value in bound.items():
        if isinstance(value, Number) and launch.integers().get(parameter) == value.value:
            hints.arguments[parameter] = value.expression
        elif isinstance(value, Thing) and parameter in names:
            hints.extents |= {parameter: [*map(expression_of, value.extents)]} if value.extents else {}
            hints.dense += [parameter] * value.is_dense
    grid, block, _, shared = [*shape, None, None, None, None][:4]
    if isinstance(grid, Closure):
        grid = evaluator.call_closure(grid, [meta])
    hints.shape = hints.shape or [*three_sizes(grid), *three_sizes(block), expression_of(shared)]


def trace(frame: FrameType | None, launch: Launch, given: Given) -> Hints:
    hints = copy.deepcopy(launch.hints)
    arrays = {id(given.values[array.name]): array.name for array in reversed(launch.arrays) if not array.block_shape}
    # What Triton passes to a grid's function and to a heuristic.
    meta: dict[str, Value] = {each: Thing(value, each) for each, value in given.values.items()}
    meta |= {each: Number(value, name(each)) for each, value in launch.integers().items()}
    try:
        for parameter, rule in given.heuristics.items():
            value = Evaluator(hints, arrays, {}, None).call_defined(rule, [meta], {}) if isfunction(rule) else None
            if isinstance(value, Number) and launch.integers().get(parameter) == value.value:
                hints.arguments[parameter] = value.expression
        if frame is not None and (found := find_call(frame.f_code, frame.f_lasti)):
            body, call = found
            evaluator = Evaluator(hints, arrays, frame.f_globals, Frame(body, call, dict(frame.f_locals)))
            evaluator.run(body)
            read_call(evaluator, call, launch, meta)
    # The source may have changed since it was imported, and the frame's objects may be of any kind.
    except Exception:
        return launch.hints
    return hints
