"""Watches the launches of Warp's kernels, on any device. What is checked is their code for a GPU."""

import functools
import inspect
from typing import Any

import warp as wp
from warp._src import context

from ferrule.check.expressions import identifier
from ferrule.check.launches import size_of
from ferrule.check.recording.producers import ANY, Call, Layout, Produced, import_producer
from ferrule.check.recording.recorder import InexpressibleError


def add_array(call: Call, name: str, kind: Any, value: Any) -> None:
    """An array of vectors or matrices has their extents as its last ones."""
    element = import_producer("warp_producer").scalar_name(getattr(kind.dtype, "_wp_scalar_type_", kind.dtype))
    if not element or not isinstance(value, wp.array):
        raise InexpressibleError(f"'{name}' is no plain array of numbers, and cannot be recorded")
    inner = tuple(getattr(kind.dtype, "_shape_", ()))
    packed = (inner[1], 1) if len(inner) == 2 else (1,) * len(inner)
    strides = (*(stride // size_of(element) for stride in value.strides), *packed)
    array = call.arrays.describe(identifier(name), element, (*value.shape, *inner), strides, value.ptr or 0, None)
    outer = (ANY,) * value.ndim
    extents, steps = (outer + tuple((size, size) for size in sizes) for sizes in (inner, packed))
    call.add_array(array, value, Layout(extents, steps))


def gather(kernel: Any, given: dict[str, Any], call: Call) -> None:
    if given["adjoint"]:
        raise InexpressibleError("the adjoint of a Warp kernel cannot be recorded")
    for argument, value in zip(kernel.adj.args, [*given["inputs"], *given["outputs"]], strict=True):
        if hasattr(argument.type, "ndim"):
            add_array(call, argument.label, argument.type, value)
        elif element := import_producer("warp_producer").scalar_name(argument.type):
            call.add_number(argument.label, element, value)
        else:
            raise InexpressibleError(f"'{argument.label}' is no number or array, and cannot be recorded")
    extents = [given["dim"]] if hasattr(given["dim"], "__index__") else given["dim"]
    for axis, extent in enumerate(extents):
        call.add_number(f"dim{axis}", "i32", extent)
    call.options["dim"] = ", ".join(f"dim{axis}" for axis in range(len(extents)))
    call.block = given["block_dim"] or 256


@functools.cache
def watched(kernel: Any) -> Produced:
    return Produced("warp", "Warp", kernel, kernel.func)


def watch() -> None:
    own_launch, signature = context.launch, inspect.signature(context.launch)

    @functools.wraps(own_launch)
    def launch(*arguments: Any, **keywords: Any) -> Any:
        # The launch comes first, since it refuses wrong arguments and makes the instances of a generic kernel.
        result = own_launch(*arguments, **keywords)
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        given, kernel = bound.arguments, bound.arguments["kernel"]
        if kernel.func.__module__.partition(".")[0] != "warp":
            if kernel.is_generic:
                kernel = kernel.add_overload(kernel.infer_argument_types([*given["inputs"], *given["outputs"]]))
            watched(kernel).note(functools.partial(gather, kernel, given))
        return result

    wp.launch = context.launch = launch
