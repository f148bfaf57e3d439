"""A contract to start from. Python states no types, so they are guesses from how each parameter is used."""

import ast
import inspect
import textwrap
from typing import Any


def array_ranks(function: Any) -> dict[str, int]:
    """The names that are indexed, or that start the address of a Triton load or store."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return {}
    ranks = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            ranks[node.value.id] = len(node.slice.elts) if isinstance(node.slice, ast.Tuple) else 1
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.args:
            address = node.args[0]
            while isinstance(address, ast.BinOp):
                address = address.left
            if node.func.attr.startswith(("load", "store", "atomic_")) and isinstance(address, ast.Name):
                ranks[address.id] = 1
    return ranks


def draft(name: str, compiled: Any, function: Any) -> str:
    is_device = getattr(compiled, "targetoptions", {}).get("device", False)
    ranks = array_ranks(function)
    parameters, clauses = [], []
    for parameter in inspect.signature(function).parameters.values():
        rank = ranks.get(parameter.name, int(parameter.name.lower().endswith("ptr")))
        if "constexpr" in str(parameter.annotation):
            value = int(parameter.default) if isinstance(parameter.default, int) else 128
            clauses.append(f"\n  const {parameter.name} = {value}")
        elif rank:
            parameters.append(f"{parameter.name}: f32[{', '.join('?' * rank)}]")
        else:
            parameters.append(f"{parameter.name}: {'f32' if is_device else 'i32'}")
    heading = (
        f"device {name}({', '.join(parameters)}) -> f32" if is_device else f"kernel {name}({', '.join(parameters)})"
    )
    return f"# Python states no types: these are guesses.\n{heading}{''.join(clauses)}\n"
