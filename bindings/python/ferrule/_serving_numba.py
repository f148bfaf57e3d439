"""Puts a module's bodies in the place of Numba's JIT."""

import functools
import inspect
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import dispatcher

from ferrule._identities import numba_source
from ferrule._serving import Server


def type_of(value: Any) -> str:
    """As Numba would compile the kernel for it."""
    if hasattr(value, "__cuda_array_interface__") or isinstance(value, np.ndarray):
        return ""
    dtype = np.asarray(value).dtype
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def attach(server: Server) -> None:
    own_call = dispatcher._LaunchConfiguration.__call__

    @functools.cache
    def launchers(function: Any, types: tuple[str, ...]) -> list[Any]:
        bodies = server.bodies.get(numba_source(function), [])
        # A signature in the decorator converts the scalars.
        fitting = [body for body in bodies if body.scalars == types or not function._can_compile]
        return server.launchers(fitting, list(inspect.signature(function.py_func).parameters))

    def call(configured: Any, *given: Any) -> Any:
        function, shape = configured.dispatcher, (*configured.griddim, *configured.blockdim, configured.sharedmem)
        name = function.py_func.__name__
        is_copied = any(isinstance(each, np.ndarray) and not cuda.is_cuda_array(each) for each in given)
        if is_copied or int(getattr(configured.stream, "handle", configured.stream) or 0) > 2:
            server.note_miss(name, "it names a stream, or has arrays that Numba copies to the GPU")
        elif server.try_launch(name, launchers(function, tuple(map(type_of, given))), shape, given):
            return None
        return own_call(configured, *given)

    dispatcher._LaunchConfiguration.__call__ = call
