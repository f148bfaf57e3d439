"""Watches the launches of the kernels that a `@tilelang.jit` function makes."""

import contextlib
import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from tilelang.jit import JITImpl
from tilelang.jit.kernel import JITKernel

from ferrule.check.expressions import identifier
from ferrule.check.launches import Kernel, Place, size_of
from ferrule.check.recording.producers import ANY, Call, Layout, Produced, import_producer
from ferrule.check.recording.recorder import InexpressibleError, recorder


def gather(kernel: Any, given: Sequence[Any], results: Any, call: Call) -> None:
    """The results are the parameters that the kernel has allocated for itself."""
    program, inputs = kernel.prim_func, iter(given)
    outputs = iter(results if isinstance(results, list | tuple) else [results])
    for name, value in kernel.ferrule_constants.items():
        call.add_constant(name, value)
    for position, variable in enumerate(program.params):
        value, buffer = next(outputs if position in kernel.out_idx else inputs), program.buffer_map.get(variable)
        element = import_producer("tilelang_producer").scalar_name((variable if buffer is None else buffer).dtype)
        if buffer is None:
            call.add_number(variable.name, element, value)
            continue
        if hasattr(value, "element_size") and value.element_size() != size_of(element):
            raise InexpressibleError(f"its code needs '{buffer.name}' to hold {element}")
        extents = tuple((int(size), 1) if hasattr(size, "value") else ANY for size in buffer.shape)
        layout = Layout(extents, (ANY,) * len(buffer.strides), 16)
        call.add_array(call.arrays.of_tensor(identifier(buffer.name), element, value), value, layout)


def settings_of(kernel: Any) -> dict[str, Any]:
    """The kernel's own have those of the `T.prim_func` too. TileLang adds the flags that a pass config has."""
    flags = (kernel.pass_configs or {}).get("tl.device_compile_flags") or []
    flags = [*([flags] if isinstance(flags, str) else flags), *(kernel.compile_flags or [])]
    return {"pass_configs": kernel.pass_configs, "compile_flags": [*map(str, flags)]}


def warn_of(kernel: Any) -> None:
    """Once for each kernel, such as one from `tilelang.compile`."""
    kernel.ferrule_has_warned = True
    name = identifier(str((kernel.prim_func.attrs or {}).get("global_symbol", "main")))
    reason = "only the kernels that a call of a @tilelang.jit function has compiled are recorded"
    recorder.tell("skipped", Kernel(name, "", "TileLang", Place("", 0), ""), reason)


def watch() -> None:
    own_compile, own_call = JITImpl.compile, JITKernel.__call__

    def compile_kernel(factory: Any, *arguments: Any, **keywords: Any) -> Any:
        kernel = own_compile(factory, *arguments, **keywords)
        # The producer gets the very program that was compiled.
        function = SimpleNamespace(
            get_tir=lambda **_: kernel.prim_func, signature=factory.signature, **settings_of(kernel)
        )
        kernel.ferrule_watched = Produced(
            "tilelang", "TileLang", function, getattr(factory.func, "orig_func", factory.func)
        )
        kernel.ferrule_constants = {}
        with contextlib.suppress(TypeError):
            named = factory.signature.bind(*arguments, **keywords).arguments
            kernel.ferrule_constants = {
                name: value for name, value in named.items() if isinstance(value, int | float | str)
            }
        return kernel

    def call(kernel: Any, *given: Any, **keywords: Any) -> Any:
        results = own_call(kernel, *given, **keywords)
        if "ferrule_watched" in vars(kernel):
            kernel.ferrule_watched.note(functools.partial(gather, kernel, given, results))
        elif "ferrule_has_warned" not in vars(kernel):
            warn_of(kernel)
        return results

    JITImpl.compile, JITKernel.__call__ = compile_kernel, call
