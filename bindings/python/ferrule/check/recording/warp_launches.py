"""Watches the launches of Warp's kernels, on any device. What is checked is their code for a GPU."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any
from unittest import mock

import warp as wp
from warp._src import context

from ferrule.check.expressions import identifier
from ferrule.check.launches import size_of
from ferrule.check.recording.producers import ANY, Call, Layout, Produced, import_producer
from ferrule.check.recording.recorder import InexpressibleError, recorder

DEFAULT_BLOCK = 256


def add_array(call: Call, name: str, kind: Any, value: Any) -> None:
    """An array of vectors or matrices has their extents as its last ones."""
    element = import_producer("warp_producer").scalar_name(getattr(kind.dtype, "_wp_scalar_type_", kind.dtype))
    if not element or not isinstance(value, wp.array):
        raise InexpressibleError(f"'{name}' is no plain array of numbers, and cannot be recorded")
    if any(stride % size_of(element) for stride in value.strides):
        raise InexpressibleError(f"the strides of '{name}' are not whole elements")
    inner = tuple(getattr(kind.dtype, "_shape_", ()))
    packed = (inner[1], 1) if len(inner) == 2 else (1,) * len(inner)
    strides = (*(stride // size_of(element) for stride in value.strides), *packed)
    array = call.arrays.describe(identifier(name), element, (*value.shape, *inner), strides, value.ptr or 0, None)
    outer = (ANY,) * value.ndim
    extents, steps = (outer + tuple((size, size) for size in sizes) for sizes in (inner, packed))
    call.add_array(array, value, Layout(extents, steps))


def extents_of(dim: Any) -> list[int]:
    return [*map(int, [dim] if hasattr(dim, "__index__") else dim)]


def block_of(given: dict[str, Any]) -> int:
    return max(given["block_dim"] or 0, 0) or DEFAULT_BLOCK


def loaded_code(kernel: Any, given: dict[str, Any]) -> Any:
    device = given["stream"].device if given["stream"] else wp.get_device(given["device"])
    return kernel.module.load(device, context._resolve_launch_block_dim(device, given["block_dim"]))


def gather(kernel: Any, given: dict[str, Any], call: Call) -> None:
    """`given` has the arguments of `wp.launch`."""
    if given["adjoint"]:
        raise InexpressibleError("the adjoint of a Warp kernel cannot be recorded")
    if given["record_cmd"] or given["inputs"] is None:
        raise InexpressibleError("the arguments of this wp.Launch are not known")
    extents, call.block = extents_of(given["dim"]), block_of(given)
    if 0 < given["max_blocks"] * call.block < math.prod(extents):
        raise InexpressibleError("a grid that max_blocks has cut down cannot be recorded")
    if kernel.module.options["strip_hash"]:
        raise InexpressibleError("with 'strip_hash', it is not known which code Warp has loaded")
    loaded = given.get("loaded") or loaded_code(kernel, given)
    call.version = loaded.get_kernel_mangled_name(kernel), repr(kernel.module.options)
    for argument, value in zip(kernel.adj.args, [*given["inputs"], *given["outputs"]], strict=True):
        if hasattr(argument.type, "ndim"):
            add_array(call, argument.label, argument.type, value)
        elif element := import_producer("warp_producer").scalar_name(argument.type):
            call.add_number(argument.label, element, value)
        else:
            raise InexpressibleError(f"'{argument.label}' is no number or array, and cannot be recorded")
    for axis, extent in enumerate(extents):
        call.add_number(f"dim{axis}", "i32", extent)
    call.options["dim"] = ", ".join(f"dim{axis}" for axis in range(len(extents)))


class WarpKernel(Produced):
    def produce(self, contract: Any, target: Any, version: Any) -> Any:
        """Warp reads a kernel's globals when it hashes its module. The program must keep the hashes that it has, or its
        next launch would run other code than without Ferrule."""
        kernel, module, own_hash = self.function, self.function.module, self.function.hash
        try:
            with mock.patch.multiple(module, hashers={}, resolved_options={}):
                context.ModuleHasher([kernel], module.resolve_options(wp.config))
                if kernel.get_mangled_name(kernel_hash=kernel.hash) != version[0]:
                    raise InexpressibleError("a value that it uses has changed since Warp compiled it")
                return super().produce(contract, target, version)
        finally:
            kernel.hash = own_hash


@functools.cache
def watched(kernel: Any) -> Produced:
    return WarpKernel("warp", "Warp", kernel, kernel.func)


def note(given: dict[str, Any]) -> None:
    kernel = given["kernel"]
    if kernel.func.__module__.partition(".")[0] != "warp" and all(extents_of(given["dim"])):
        if kernel.is_generic:
            kernel = kernel.add_overload(kernel.infer_argument_types([*given["inputs"], *given["outputs"]]))
        watched(kernel).note(functools.partial(gather, kernel, given))


def watch() -> None:
    signature, own_command = inspect.signature(context.launch), context.Launch.launch

    def watch_launcher(own_launch: Callable[..., Any], is_tiled: bool) -> Callable[..., Any]:
        @functools.wraps(own_launch)
        def launch(*arguments: Any, **keywords: Any) -> Any:
            if recorder.thread.is_tuning:
                return own_launch(*arguments, **keywords)
            # The launch comes first, since it refuses wrong arguments and makes the instances of a generic kernel.
            # On the CPU, `launch_tiled` calls `launch` with a block of one thread, which is not what a GPU gets.
            with recorder.tuning():
                result = own_launch(*arguments, **keywords)
            bound = signature.bind(*arguments, **keywords)
            bound.apply_defaults()
            given = bound.arguments
            # A `Launch` has not run yet. Its subclasses run in ways that are not watched.
            if type(result) is not context.Launch:
                note(given | {"dim": [*extents_of(given["dim"]), block_of(given)]} if is_tiled else given)
            return result

        return launch

    def launch_command(command: Any, stream: Any = None) -> None:
        own_command(command, stream)
        given = {name: getattr(command, name) for name in ("kernel", "adjoint", "max_blocks", "block_dim")}
        repeats = [command.bounds.coord_mult] * (command.bounds.coord_mult > 1)
        given |= {"dim": [*command.bounds.shape, *repeats], "inputs": command.fwd_args, "outputs": []}
        note(given | {"record_cmd": False, "loaded": command.module_exec})

    wp.launch = context.launch = watch_launcher(context.launch, is_tiled=False)
    wp.launch_tiled = context.launch_tiled = watch_launcher(context.launch_tiled, is_tiled=True)
    context.Launch.launch = launch_command
