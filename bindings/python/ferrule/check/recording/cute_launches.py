"""Watches the calls of the CuTe DSL's `@cute.jit` functions, and of what `cute.compile` makes of them."""

import contextlib
import functools
import inspect
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import cutlass
from cutlass._mlir import ir, passmanager
from cutlass.base_dsl.dsl import BaseDSL
from cutlass.base_dsl.jit_executor import JitCompiledFunction, JitExecutor

from ferrule._identities import digest
from ferrule.check.expressions import identifier
from ferrule.check.recording.producers import Call, Layout, Produced, Size
from ferrule.check.recording.recorder import InexpressibleError, recorder

ELEMENTS = {"Boolean": "bool", "BFloat16": "bf16", "Float8E4M3FN": "f8e4m3", "Float8E5M2": "f8e5m2"}
NUMBERS = {bool: cutlass.Boolean, int: cutlass.Int32, float: cutlass.Float32}


class Traces(threading.local):
    """The DSL makes its IR by running a function, which may read any of the program's state: a global, an attribute of
    `self`, the type of an argument. So only the IR tells whether two compilations have made the same code."""

    digests: list[str] | None = None

    @contextlib.contextmanager
    def collect(self) -> Iterator[list[str]]:
        outer, self.digests = self.digests, []
        try:
            yield self.digests
        finally:
            self.digests = outer

    def add(self, module: Any) -> None:
        """Without what a GPU or a fake tensor changes: dead code, names, address spaces, the shared memory limit."""
        if self.digests is None:
            return
        clean = ir.Module.parse(module.operation.get_asm(enable_debug_info=False))
        passmanager.PassManager.parse("builtin.module(canonicalize,cse)").run(clean.operation)
        text = clean.operation.get_asm(enable_debug_info=False, use_local_scope=True)
        names: dict[str, int] = {}
        text = re.sub(r'@(?:"[^"]*"|[\w$.]+)', lambda name: f"@{names.setdefault(name[0], len(names))}", text)
        for limit in set(re.findall(r"Max: (\d+) bytes", text)):
            text = re.sub(rf"(?<!\d){limit}(?!\d)", "limit", text)
        self.digests.append(digest(re.sub(r"\bsm_\d+[af]?\b", "sm", re.sub(r"\bgeneric\b", "gmem", text))))


traces = Traces()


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


def gather(
    function: Any, compiled_for: Mapping[str, Any], traced: list[str], given: Mapping[str, Any], call: Call
) -> None:
    call.version = tuple(traced)
    for name, parameter in inspect.signature(function).parameters.items():
        model = compiled_for[name]
        if name == "self":
            # No contract can spell it. The trace tells instances apart where their code differs.
            call.constants[name] = model
        elif not is_passed(parameter):
            call.add_constant(name, model)
        elif hasattr(model, "element_type") and hasattr(model, "stride"):
            value, element = given[name], element_name(name, model.element_type)
            if getattr(value, "element_type", None) is not model.element_type:
                raise InexpressibleError(f"'{name}' is no cute.Tensor of {element}, which its code was compiled for")
            array = call.arrays.describe(identifier(name), element, value.shape, value.stride, value.data_ptr, None)
            call.add_array(array, value, layout_of(model))
        elif "stream" not in str(parameter.annotation).lower():
            is_typed = isinstance(parameter.annotation, type) and hasattr(parameter.annotation, "width")
            kind = parameter.annotation if is_typed else NUMBERS.get(type(model), type(model))
            call.add_number(name, element_name(name, kind), getattr(given[name], "value", given[name]))


class JitFunction(Produced):
    def produce(self, contract: Any, target: Any, version: object) -> Any:
        with traces.collect() as traced:
            unit = super().produce(contract, target, version)
        if not traced or tuple(traced) != version:
            raise InexpressibleError(
                f"compiling it again for {target.name} gives other code than the program's; "
                "a value that it uses may have changed, or its tensors may have 32-bit strides or 64-bit extents"
            )
        return unit


@functools.cache
def watched(function: Any) -> Produced:
    return JitFunction("cute", "CuTe DSL", function, function)


@functools.cache
def watch_class(kind: Any) -> None:
    """Each kind of compiled function has its own `__call__`, and `to` binds one to a device."""
    own_call, own_bind = kind.__call__, getattr(kind, "to", None)

    def call(compiled: Any, *arguments: Any, **keywords: Any) -> Any:
        if "ferrule_source" in vars(compiled):
            function, named, traced = compiled.ferrule_source
            passed = [name for name, each in inspect.signature(function).parameters.items() if is_passed(each)]
            given = dict(zip(passed, arguments, strict=False)) | keywords
            watched(function).note(functools.partial(gather, function, named, traced, given))
        return own_call(compiled, *arguments, **keywords)

    kind.__call__ = call
    if own_bind is None:
        return

    def bind(compiled: Any, *arguments: Any, **keywords: Any) -> Any:
        executor = own_bind(compiled, *arguments, **keywords)
        if hasattr(compiled, "ferrule_source"):
            executor.ferrule_source = compiled.ferrule_source
        return executor

    kind.to = bind


def watch() -> None:
    own_run, own_build = BaseDSL._func, BaseDSL.build_module

    def build(language: Any, module: Any, *arguments: Any, **keywords: Any) -> Any:
        # Without its digest, the launch is refused.
        with contextlib.suppress(Exception):
            traces.add(module)
        return own_build(language, module, *arguments, **keywords)

    def run(language: Any, function: Any, *arguments: Any, **keywords: Any) -> Any:
        # Inside another such function, it is inlined.
        if recorder.thread.is_tuning or ir.Context.current is not None:
            return own_run(language, function, *arguments, **keywords)
        declared = inspect.signature(function).parameters
        named = {name: each.default for name, each in declared.items()} | dict(zip(declared, arguments, strict=False))
        named |= {name: value for name, value in keywords.items() if name in declared}
        try:
            with traces.collect() as traced:
                result = own_run(language, function, *arguments, **keywords)
        finally:
            if not keywords.get("compile_only"):
                watched(function).note(functools.partial(gather, function, named, traced, named))
        if keywords.get("compile_only") and isinstance(result, JitCompiledFunction):
            watch_class(result.__class__)
            result.ferrule_source = function, named, traced
        return result

    watch_class(JitExecutor)
    BaseDSL._func, BaseDSL.build_module = run, build
