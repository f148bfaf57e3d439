"""Watches the launches of Numba's kernels."""

import functools
import inspect
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import dispatcher, types
from numba.cuda.np.numpy_support import as_dtype

from ferrule._identities import numba_source
from ferrule.check.expressions import identifier
from ferrule.check.launches import Argument, Array, Code, Kernel, Launch, Place, Scalar, size_of
from ferrule.check.recording.arrays import Arrays, numpy_type, placement, view_of_interface
from ferrule.check.recording.recorder import InexpressibleError, recorder
from ferrule.check.recording.tracing import Given


def steps_of(argument: Argument) -> list[str]:
    """An array is its memory info, parent, item count, item size and data, then its shape and its strides in bytes."""
    if not isinstance(argument, Array):
        return [argument.name]
    name, size, axes = argument.name, size_of(argument.type), range(len(argument.shape))
    extents = [f"extent({name}, {axis})" for axis in axes]
    numbers = [*extents, *(f"stride({name}, {axis}) * {size}" for axis in axes)]
    return ["ptr(0)", "ptr(0)", f"i64({' * '.join(extents)})", f"i64({size})", name, *(f"i64({n})" for n in numbers)]


def describe_argument(arrays: Arrays, name: str, kind: Any, value: Any) -> Argument:
    if isinstance(kind, types.Array) and kind.ndim > 0:
        return arrays.of_interface(name, value, as_dtype(kind.dtype))
    if isinstance(kind, types.Integer | types.Boolean | types.Float):
        return Scalar(name, numpy_type(name, as_dtype(kind)), None if isinstance(kind, types.Float) else int(value))
    raise InexpressibleError(f"'{name}' is a {kind}, which cannot be recorded")


class Watched:
    """A kernel with one signature."""

    def __init__(self, function: Any, compiled: Any) -> None:
        self.function = function
        self.compiled = compiled
        self.table = recorder.new_table()
        self.code: Code | None = None

    @functools.cached_property
    def kernel(self) -> Kernel:
        function = self.function.py_func
        place = Place(os.path.abspath(function.__code__.co_filename), function.__code__.co_firstlineno)
        return Kernel(identifier(function.__name__), function.__module__, "Numba", place, numba_source(self.function))

    def describe_code(self, arguments: Sequence[Argument]) -> Code:
        """Numba keeps no source lines unless it is asked to, so the kernel is compiled once more."""
        options = self.function.targetoptions
        pieces, _ = cuda.compile_all(
            self.function.py_func,
            types.void(*self.compiled.argument_types),
            cc=cuda.get_current_device().compute_capability,
            **{name: options.get(name) for name in ("fastmath", "launch_bounds")},
            **{"output": "ptx", "abi": "numba", "device": False, "lineinfo": True, "debug": False},
        )
        if len(pieces) != 1 or options.get("extensions") or options.get("debug"):
            raise InexpressibleError("a Numba kernel with 'debug', extensions or linked files cannot be recorded")
        found = [re.search(rf"^[^/\n]*\.{word}\s+([\w$]+)", pieces[0], re.MULTILINE) for word in ("entry", "target")]
        entry, target = (each[1] if each else "" for each in found)
        steps = tuple(step for each in arguments for step in steps_of(each))
        return Code(recorder.add_ptx(pieces[0]), entry, target, steps, is_cooperative=bool(self.compiled.cooperative))

    def describe(self, shape: tuple[int, ...], given: Sequence[Any], site: Place) -> tuple[Launch, Given]:
        names = [identifier(name) for name in inspect.signature(self.function.py_func).parameters]
        arrays = Arrays()
        described = zip(names, self.compiled.argument_types, given, strict=True)
        arguments = tuple(describe_argument(arrays, *each) for each in described)
        self.code = self.code or self.describe_code(arguments)
        return Launch(self.kernel, self.code, arguments, shape, site), Given(dict(zip(names, given, strict=True)))


def key_of(value: Any) -> object:
    if getattr(value, "ndim", 0):
        return tuple(value.shape), getattr(value, "strides", None)
    return int(value) if hasattr(value, "__index__") else None


def note(configured: Any, given: Sequence[Any]) -> None:
    function = configured.dispatcher
    if function.specialized:
        compiled = next(iter(function.overloads.values()))
    else:
        compiled = dispatcher._dispatcher.Dispatcher._cuda_call(function, *given)
    if "ferrule_watched" not in vars(compiled):
        compiled.ferrule_watched = Watched(function, compiled)
    watched = compiled.ferrule_watched
    shape = tuple(map(int, (*configured.griddim, *configured.blockdim, configured.sharedmem)))
    interfaces = filter(None, (getattr(value, "__cuda_array_interface__", None) for value in given))
    views = [view_of_interface(each, np.dtype(each["typestr"]).itemsize) for each in interfaces]
    if (key := (shape, *map(key_of, given), placement(*views))) not in watched.table:
        recorder.note(watched.table, key, lambda: watched.kernel, functools.partial(watched.describe, shape, given))


def watch() -> None:
    own_call = dispatcher._LaunchConfiguration.__call__

    def call(configured: Any, *given: Any) -> Any:
        # The launch comes first, since it compiles the kernel. A fault in it shows only later.
        result = own_call(configured, *given)
        note(configured, given)
        return result

    dispatcher._LaunchConfiguration.__call__ = call
