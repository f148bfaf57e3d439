"""Watches the calls of the CuTe DSL's `@cute.jit` functions, and of what `cute.compile` makes of them."""

import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any

import cutlass
from cutlass._mlir import ir
from cutlass.base_dsl.dsl import BaseDSL
from cutlass.base_dsl.jit_executor import JitCompiledFunction

from ferrule.check.expressions import identifier
from ferrule.check.recording.producers import Call, Layout, Produced, Size
from ferrule.check.recording.recorder import InexpressibleError, recorder

ELEMENTS = {"Boolean": "bool", "BFloat16": "bf16", "Float8E4M3FN": "f8e4m3", "Float8E5M2": "f8e5m2"}
NUMBERS = {bool: cutlass.Boolean, int: cutlass.Int32, float: cutlass.Float32}


def element_name(name: str, kind: Any) -> str:
    if kind.__name__ not in ELEMENTS and not re.fullmatch(r"(Int|Uint|Float)(8|16|32|64)", kind.__name__):
        raise InexpressibleError(f"'{name}' holds {kind.__name__}, which cannot be recorded")
    return ELEMENTS.get(kind.__name__) or f"{kind.__name__[0].lower()}{kind.width}"


def read_sizes(text: str) -> tuple[Size, ...]:
    """From "(?{div=4},16)"."""
    found = re.findall(r"\?(?:\{[^}]*?(?:div=(\d+))?\})?|(-?\d+)", text)
    return tuple((int(value), int(value) or 1) if value else (None, int(divisor or 1)) for divisor, value in found)


def layout_of(tensor: Any) -> Layout:
    """A real tensor's attributes have its values, and only its text says which of them are static."""
    is_real = hasattr(tensor, "dynamic_shapes_mask") and " o " in str(tensor)
    extents, strides = str(tensor).partition(" o ")[2].split(":") if is_real else (tensor.shape, tensor.stride)
    return Layout(read_sizes(str(extents)), read_sizes(str(strides)), tensor._assumed_align or 1)


def is_passed(parameter: inspect.Parameter) -> bool:
    return "Constexpr" not in str(parameter.annotation) and parameter.name != "self"


def gather(function: Any, compiled_for: Mapping[str, Any], given: Mapping[str, Any], call: Call) -> None:
    for name, parameter in inspect.signature(function).parameters.items():
        model = compiled_for[name]
        if not is_passed(parameter):
            call.add_constant(name, model)
        elif hasattr(model, "element_type") and hasattr(model, "stride"):
            value, element = given[name], element_name(name, model.element_type)
            array = call.arrays.describe(identifier(name), element, value.shape, value.stride, value.data_ptr, None)
            call.add_array(array, value, layout_of(model))
        elif "stream" not in str(parameter.annotation).lower():
            is_typed = isinstance(parameter.annotation, type) and hasattr(parameter.annotation, "width")
            kind = parameter.annotation if is_typed else NUMBERS.get(type(model), type(model))
            call.add_number(name, element_name(name, kind), getattr(given[name], "value", given[name]))


@functools.cache
def watched(function: Any) -> Produced:
    return Produced("cute", "CuTe DSL", function, function)


def watch() -> None:
    own_run, own_call = BaseDSL._func, JitCompiledFunction.__call__

    def run(language: Any, function: Any, *arguments: Any, **keywords: Any) -> Any:
        # Inside another such function, it is inlined.
        if recorder.thread.is_tuning or ir.Context.current is not None:
            return own_run(language, function, *arguments, **keywords)
        declared = inspect.signature(function).parameters
        named = {name: each.default for name, each in declared.items()} | dict(zip(declared, arguments, strict=False))
        named |= {name: value for name, value in keywords.items() if name in declared}
        if not keywords.get("compile_only"):
            watched(function).note(functools.partial(gather, function, named, named))
            return own_run(language, function, *arguments, **keywords)
        compiled = own_run(language, function, *arguments, **keywords)
        if isinstance(compiled, JitCompiledFunction):
            compiled.ferrule_source = function, named
        return compiled

    def call(compiled: Any, *arguments: Any, **keywords: Any) -> Any:
        if "ferrule_source" in vars(compiled):
            function, named = compiled.ferrule_source
            passed = [name for name, each in inspect.signature(function).parameters.items() if is_passed(each)]
            given = dict(zip(passed, arguments, strict=False)) | keywords
            watched(function).note(functools.partial(gather, function, named, given))
        return own_call(compiled, *arguments, **keywords)

    BaseDSL._func, JitCompiledFunction.__call__ = run, call
