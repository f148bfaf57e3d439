"""Gluon's layouts, which a contract spells in a string as Python would: "BlockedLayout([1], [32], [WARPS], [0])".

The string is parsed and never executed. It can hold literals, the contract's constants and other layouts.
"""

import ast
import re
from typing import Any

from triton.experimental.gluon import language as gl

from ferrule_producer.model import Contract, ContractError


def is_layout(value: object) -> bool:
    return isinstance(value, str) and re.match(r"\s*(\w+\.)*\w+Layout\(", value) is not None


def parse(text: str, constants: dict[str, object], contract: Contract) -> Any:
    def build(node: ast.expr) -> object:
        match node:
            case ast.List(items) | ast.Tuple(items):
                return [build(item) for item in items]
            case ast.Name(name) if name in constants:
                value = constants[name]
                return parse(str(value), constants, contract) if is_layout(value) else value
            case ast.Name(name):
                raise ValueError(f"'{name}' is not a constant")
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments, keywords):
                if not name.endswith("Layout") or not hasattr(gl, name):
                    raise ValueError(f"Gluon has no layout '{name}'")
                return getattr(gl, name)(
                    *map(build, arguments), **{str(word.arg): build(word.value) for word in keywords}
                )
        return ast.literal_eval(node)

    try:
        return build(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, AssertionError, RecursionError) as error:
        raise ContractError(
            contract, f'"{text}" is not a layout: {str(error) or "Gluon refuses its arguments"}'
        ) from None


def default_for_descriptor(box: list[int], element: object) -> Any:
    return gl.NVMMASharedLayout.get_default_for(box, element)
