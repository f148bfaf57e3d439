"""Watches the launches of numba-cuda-mlir's kernels."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba_cuda_mlir.descriptor import MLIRDispatcher

from ferrule.check.expressions import identifier
from ferrule.check.recording.arrays import numpy_type
from ferrule.check.recording.producers import Call, Produced


def three_sizes(sizes: Any) -> list[int]:
    return [*map(int, sizes if isinstance(sizes, Sequence) else [sizes]), 1, 1][:3]


def gather(dispatcher: Any, shape: tuple[Any, Any, int], given: Sequence[Any], call: Call) -> None:
    for name, value in zip(inspect.signature(dispatcher.py_func).parameters, given, strict=True):
        interface = getattr(value, "__cuda_array_interface__", None) or getattr(value, "__array_interface__", None)
        if interface and interface["shape"]:
            call.add_array(call.arrays.of_interface(identifier(name), value, np.dtype(interface["typestr"])), value)
        else:
            call.add_number(name, numpy_type(name, np.asarray(value).dtype), value)
    call.shape = (*three_sizes(shape[0]), *three_sizes(shape[1]), int(shape[2]))


@functools.cache
def watched(dispatcher: Any) -> Produced:
    return Produced("numba_mlir", "numba-cuda-mlir", dispatcher, dispatcher.py_func)


def watch() -> None:
    own_configure = MLIRDispatcher.configure

    def configure(
        dispatcher: Any, griddim: Any, blockdim: Any, stream: Any = None, sharedmem: Any = None, cluster: Any = None
    ) -> Any:
        own_launch = own_configure(dispatcher, griddim, blockdim, stream, sharedmem, cluster)

        def launch(*given: Any) -> Any:
            watched(dispatcher).note(functools.partial(gather, dispatcher, (griddim, blockdim, sharedmem or 0), given))
            return own_launch(*given)

        return launch

    MLIRDispatcher.configure = configure
