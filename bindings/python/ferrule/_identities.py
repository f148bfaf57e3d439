"""What ties a body in a module to the function, and the compile-time arguments, that a JIT made it from.

`ferrule check` writes these into the body's contract, and `ferrule.serve` looks for them.
"""

import enum
import hashlib
import inspect
import json
import math
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

SOURCE, CONSTANTS, OPTIONS = "jit_source", "jit_constants", "jit_options"
"""The names of the `const` clauses."""

TRITON_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion")
TRITON_TYPES = {"fp8e4nv": "f8e4m3", "fp8e5": "f8e5m2", "u1": "bool", "i1": "bool"}


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def triton_type(name: str) -> str:
    """From "*kfp16" or "int32". An 8-bit float that a contract lacks is a byte."""
    name = name.removeprefix("*").removeprefix("k").replace("uint", "u").replace("int", "i")
    return TRITON_TYPES.get(name) or ("u8" if name.startswith("fp8") else name.replace("fp", "f"))


def spell_constant(value: Any) -> str:
    """For a `const` clause. What that has no form for becomes a string, which still tells two values apart."""
    while type(value).__name__ == "constexpr" or isinstance(value, enum.Enum):
        value = value.value
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return repr(int(value) if isinstance(value, int) else float(value))
    if type(value).__name__ == "dtype" and type(value).__module__.startswith("triton"):
        is_exact = value.name in TRITON_TYPES or not value.name.startswith("fp8")
        return triton_type(value.name) if is_exact else json.dumps(value.name)
    if isinstance(value, tuple | list):
        value = f"({', '.join(map(spell_constant, value))})"
    elif hasattr(value, "cache_key"):
        value = f"{getattr(value, '__name__', '')} {digest(value.cache_key)}"
    return json.dumps(value if isinstance(value, str) else repr(value))


def constants_key(spelled: Iterable[tuple[str, str]]) -> str:
    return digest(*sorted(spelled))


def triton_source(function: Any) -> str:
    """Triton's own key has the helpers that a kernel calls, and the values of its globals."""
    return digest(function.cache_key)


def code_parts(code: CodeType) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        yield from code_parts(constant) if isinstance(constant, CodeType) else [repr(constant)]


def numba_source(dispatcher: Any) -> str:
    """Numba freezes the values of globals, and inlines the functions among them."""
    parts: list[object] = [sorted(map(repr, dispatcher.targetoptions.items()))]
    seen = set()
    for value in (pending := [dispatcher]):
        function = getattr(value, "py_func", value)
        if id(function) in seen:
            continue
        seen.add(id(function))
        if inspect.isfunction(function):
            parts += code_parts(function.__code__)
            used = inspect.getclosurevars(function)
            pending += [*used.globals.values(), *used.nonlocals.values()]
            modules = [each for each in used.globals.values() if inspect.ismodule(each) and not is_library(each)]
            pending += [
                vars(each)[name] for each in modules for name in function.__code__.co_names if name in vars(each)
            ]
        elif hasattr(value, "tobytes"):
            parts.append(value.tobytes())
        elif not inspect.ismodule(value):
            parts.append(repr(value))
    return digest(*parts)


def is_library(module: Any) -> bool:
    return module.__name__.partition(".")[0] in ("numba", "numba_cuda", "numpy", "math", "cmath", "operator")


def cupy_source(code: str, name: str, options: Iterable[str]) -> str:
    return digest(code, name, *options)
