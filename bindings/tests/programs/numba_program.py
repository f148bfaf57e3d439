import math
import sys

import numpy as np

# numba-cuda cannot be imported without this, which NumPy 2.5 has dropped.
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda  # noqa: E402


@cuda.jit
def scale(x, y, factor):
    i = cuda.grid(1)
    if i < x.size:
        y[i] = factor * x[i]


@cuda.jit
def transpose(x, t):
    row, column = cuda.grid(2)
    if row < x.shape[0] and column <= x.shape[1] - EXTRA:
        t[column, row] = x[row, column]


EXTRA = 0 if "faulty" in sys.argv else 1
for n in (1000, 300):
    x = cuda.to_device(np.arange(n, dtype=np.float32))
    y = cuda.device_array_like(x)
    scale[(n + 127) // 128, 128](x, y, 2.0)
    assert y.copy_to_host().tolist() == list(range(0, 2 * n, 2))
for rows, columns in ((20, 30), (33, 7)):
    x = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    t = cuda.device_array((columns, rows), np.int32)
    transpose[(math.ceil(rows / 16), math.ceil(columns / 16)), (16, 16)](cuda.to_device(x), t)
    assert (t.copy_to_host() == x.T).all()
