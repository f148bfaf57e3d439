"""The Numba function that softmax.simt.cpp calls."""

from numba import cuda, float32

import ferrule


@ferrule.contract("device cap(logit: f32) -> f32")
@cuda.jit(device=True)
def cap(logit):
    return min(logit, float32(2))
