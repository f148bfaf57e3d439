"""Launches from Python on the tests' device, for arrays with any strides. Each lies inside a fence of known bytes."""

import os

import numpy as np
import pytest

import ferrule
from workbench import DEVICE

ARCHITECTURES = ["sm_80", "sm_90a"] if DEVICE == "cuda" else [os.environ.get("FERRULE_CPU_ARCH") or "sm_80"]
on_each_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)
with_and_without_hopper = pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
"""Also without a GPU, for what the two compile in quite different ways."""


def fenced(values, layout="dense"):
    """A copy that is `dense`, `transposed`, `padded` to rows of whole 16 bytes, or `askew` of any alignment."""
    values = np.asarray(values)
    if layout == "transposed" and values.ndim > 1:
        return fenced(values.swapaxes(-1, -2), "padded").swapaxes(-1, -2)
    *rows, columns = values.shape
    width = {"padded": (columns + 31) // 16 * 16, "askew": columns // 2 * 2 + 3}.get(layout, columns)
    size = int(np.prod(rows)) * width * values.itemsize
    memory = np.full(size + 1024, 0x7B, np.uint8)
    start = 256 + -memory.ctypes.data % 256 + values.itemsize * (layout == "askew")
    view = memory[start : start + size].view(values.dtype).reshape(*rows, width)[..., :columns]
    view[...] = values
    return view


def output(shape, dtype=np.float32, layout="dense"):
    return fenced(np.full(shape, 77, dtype), layout)


def memory_of(array):
    return array if array.base is None else memory_of(array.base)


class OnGpu:
    """The array's whole memory, at the same alignment."""

    def __init__(self, array):
        import cupy

        self.host, self.dtype = memory_of(array).reshape(-1).view(np.uint8), array.dtype
        self.copy = cupy.empty(self.host.size + 256, np.uint8)[self.host.ctypes.data % 256 :][: self.host.size]
        self.copy.set(self.host)
        address = self.copy.data.ptr + array.ctypes.data - self.host.ctypes.data
        self.__cuda_array_interface__ = array.__array_interface__ | {"data": (address, False), "stream": 1}


def launch(kernel, *arguments):
    """Fails if the kernel writes anything but the elements of its arrays."""
    arrays = [value for value in arguments if isinstance(value, np.ndarray)]
    before = [(memory_of(array).copy(), array.copy()) for array in arrays]
    if DEVICE == "cpu":
        kernel.on(device="cpu")(*arguments)
    else:
        moved = [OnGpu(value) if isinstance(value, np.ndarray) else value for value in arguments]
        kernel(*moved)
        ferrule.synchronize()
        for value in moved:
            if isinstance(value, OnGpu):
                value.copy.get(out=value.host)
    for array, (memory, elements) in zip(arrays, before, strict=True):
        if array.flags.writeable:
            after, array[...] = array.copy(), elements
            assert memory_of(array).tobytes() == memory.tobytes()
            array[...] = after


def load(bench, architecture, *inputs, strict=True):
    bench.link(*map(str, inputs), f"--arch {architecture}", "--strict" * strict)
    return ferrule.load(bench.folder / "app.fer")


def assert_near(actual, expected, tolerance):
    """Each element, against the size of all."""
    scale = max(np.sqrt(np.mean(np.square(expected))), 1e-30) if expected.size else 1
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=tolerance, atol=tolerance * scale)
