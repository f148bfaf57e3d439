"""A contract to start from. Python states no types, so they are guesses from how each parameter is used."""

import ast
import inspect
import json
import textwrap
from typing import Any

from ferrule_producer import wrappers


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


def spell(value: object) -> str:
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    return repr(value) if isinstance(value, int | float) else json.dumps(str(value))


def tuning_clauses(configs: list[dict[str, object]]) -> list[str]:
    """A row for each of `@autotune`'s configs. The first that fits is launched, so the rows want a `when`."""
    names = [name for name in configs[0] if all(name in row for row in configs)]
    if all(row.get("num_ctas") == 1 for row in configs):
        names.remove("num_ctas")
    options = [name for name in names if name in ("num_warps", "num_ctas", "num_stages", "maxnreg")]
    heading = ", ".join(name.upper() if name in options else name for name in names)
    rows = ",\n    ".join(f"({', '.join(spell(row[name]) for name in names)})" for row in configs)
    return [f"for ({heading}) in {rows}", *(f"option {name} = {name.upper()}" for name in options)]


def draft(name: str, compiled: Any) -> str:
    function = wrappers.python_function(compiled)
    is_device = getattr(compiled, "targetoptions", {}).get("device", False)
    ranks = array_ranks(function)
    configs = wrappers.configs(compiled)
    parameters, clauses = [], tuning_clauses(configs) if configs else []
    for parameter in inspect.signature(function).parameters.values():
        rank = ranks.get(parameter.name, int(parameter.name.lower().endswith("ptr")))
        if parameter.name == "self" or (configs and all(parameter.name in row for row in configs)):
            continue
        if parameter.name in wrappers.heuristics(compiled):
            clauses.append(f"# const {parameter.name} = ..., if its heuristic reads a size")
        elif "constexpr" in str(parameter.annotation):
            known = isinstance(parameter.default, int | float | str | None)
            clauses.append(f"const {parameter.name} = {spell(parameter.default) if known else 128}")
        elif rank:
            parameters.append(f"{parameter.name}: f32[{', '.join('?' * rank)}]")
        else:
            parameters.append(f"{parameter.name}: {'f32' if is_device else 'i32'}")
    heading = (
        f"device {name}({', '.join(parameters)}) -> f32" if is_device else f"kernel {name}({', '.join(parameters)})"
    )
    advice = "" if is_device else " 'ferrule check --save' infers them from a program's launches."
    return "\n  ".join([f"# Python states no types: these are guesses.{advice}\n{heading}", *clauses]) + "\n"


def draft_all(functions: dict[str, Any]) -> dict[str, str]:
    """A Triton function that another one calls is taken for a helper."""
    triton = [value for value in functions.values() if wrappers.producer_of(value) == "triton"]
    helpers = {name for value in triton for name in wrappers.python_function(value).__code__.co_names}
    return {name: draft(name, value) for name, value in functions.items() if name not in helpers or value not in triton}
