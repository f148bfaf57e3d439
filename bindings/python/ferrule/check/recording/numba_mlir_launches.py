"""Watches the launches of numba-cuda-mlir's kernels."""

import contextlib
import functools
import inspect
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba_cuda_mlir import types
from numba_cuda_mlir.descriptor import MLIRDispatcher, typeof

from ferrule._identities import numba_source
from ferrule.check.expressions import identifier
from ferrule.check.recording.arrays import numpy_type
from ferrule.check.recording.producers import Call, Produced
from ferrule.check.recording.recorder import InexpressibleError

OPTIONS_THAT_CHANGE_CODE = ("extensions", "experimental_ast_transforms")


def three_sizes(sizes: Any) -> list[int]:
    return [*map(int, sizes if isinstance(sizes, Sequence) else [sizes]), 1, 1][:3]


def has_first_globals(dispatcher: Any) -> bool:
    """Each compilation freezes the values of globals. They are the same in all only if they have never changed."""
    now = numba_source(SimpleNamespace(py_func=dispatcher.py_func, targetoptions={}))
    seen = vars(dispatcher).setdefault("ferrule_globals", set())
    seen.add(now)
    return len(seen) == 1


def signature_for(dispatcher: Any, given: Sequence[Any]) -> Any:
    """A signature in the decorator may have narrower integers than the arguments, or contiguous arrays."""
    actual = tuple(map(typeof, given))
    if actual in dispatcher.overloads or dispatcher._can_compile:
        return actual
    usable = [
        each
        for each in dispatcher.overloads
        if len(each) == len(actual) and all(map(dispatcher._can_reuse_overload, each, actual))
    ]
    usable = usable or dispatcher._resolve_overload(actual)[0]
    if len(usable) != 1:
        raise InexpressibleError("it is not known which of its signatures these arguments select")
    return usable[0]


def add_array(call: Call, name: str, kind: Any, value: Any) -> None:
    interface = getattr(value, "__cuda_array_interface__", None) or value.__array_interface__
    array = call.arrays.of_interface(identifier(name), value, np.dtype(interface["typestr"]))
    if kind.layout == "F" and not replace(array, shape=array.shape[::-1], strides=array.strides[::-1]).is_dense():
        raise InexpressibleError(f"its code needs '{name}' to be in Fortran order")
    if kind.layout == "C" and not array.is_dense():
        raise InexpressibleError(f"its code needs '{name}' to be contiguous")
    call.add_array(array, value)


def gather(dispatcher: Any, shape: tuple[Any, Any, int, Any], given: Sequence[Any], call: Call) -> None:
    if shape[3] is not None:
        raise InexpressibleError("a launch in clusters cannot be recorded")
    if option := next(filter(dispatcher.targetoptions.get, OPTIONS_THAT_CHANGE_CODE), None):
        raise InexpressibleError(f"a kernel with '{option}' cannot be recorded")
    if not has_first_globals(dispatcher):
        raise InexpressibleError("a value that it uses has changed since it was first compiled")
    names = inspect.signature(dispatcher.py_func).parameters
    for name, kind, value in zip(names, signature_for(dispatcher, given), given, strict=True):
        if isinstance(kind, types.Array) and kind.ndim > 0:
            add_array(call, name, kind, value)
        elif isinstance(kind, types.Integer | types.Boolean | types.Float):
            call.add_number(name, numpy_type(name, np.dtype(str(kind))), value)
        else:
            raise InexpressibleError(f"'{name}' is a {kind}, which cannot be recorded")
    call.shape = (*three_sizes(shape[0]), *three_sizes(shape[1]), int(shape[2]))


@functools.cache
def watched(dispatcher: Any) -> Produced:
    return Produced("numba_mlir", "numba-cuda-mlir", dispatcher, dispatcher.py_func)


def watch() -> None:
    own_configure, own_compile = MLIRDispatcher.configure, MLIRDispatcher.compile

    def compile_signature(dispatcher: Any, *arguments: Any, **keywords: Any) -> Any:
        # A signature in the decorator is compiled before any launch. What fails here fails again in `gather`.
        with contextlib.suppress(Exception):
            has_first_globals(dispatcher)
        return own_compile(dispatcher, *arguments, **keywords)

    def configure(
        dispatcher: Any, griddim: Any, blockdim: Any, stream: Any = None, sharedmem: Any = None, cluster: Any = None
    ) -> Any:
        own_launch = own_configure(dispatcher, griddim, blockdim, stream, sharedmem, cluster)

        def launch(*given: Any) -> Any:
            shape = griddim, blockdim, sharedmem or 0, cluster
            watched(dispatcher).note(functools.partial(gather, dispatcher, shape, given))
            return own_launch(*given)

        return launch

    MLIRDispatcher.configure, MLIRDispatcher.compile = configure, compile_signature
