"""Where the frameworks' arrays lie in their allocations."""

import functools
import itertools
import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from ferrule.check.launches import Array, size_of
from ferrule.check.recording.recorder import InexpressibleError

NUMPY_KINDS = {"i": "i", "u": "u", "f": "f"}
OVERLAP_STEPS: Any = 100_000
"""After this many, NumPy takes two views to overlap."""

View = tuple[int, tuple[int, ...], tuple[int, ...], int, int]
"""An address, a shape, strides, the bytes that those count, and the bytes of an element."""


def bytes_of(view: View) -> range:
    address, shape, strides, unit, size = view
    reaches = [(extent - 1) * stride * unit for extent, stride in zip(shape, strides, strict=True)]
    start = address + sum(min(reach, 0) for reach in reaches)
    return range(start, start + (sum(map(abs, reaches)) + size if all(shape) else 0))


def are_near(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


@functools.lru_cache(4096)
def placement(*views: View) -> tuple[tuple[int, int, int], ...]:
    """Tells apart launches whose arrays overlap in different ways: the distance of each pair that might."""
    pairs = itertools.combinations(enumerate(map(bytes_of, views)), 2)
    return tuple((i, j, first.start - second.start) for (i, first), (j, second) in pairs if are_near(first, second))


def share_elements(*views: View) -> bool:
    def as_numpy(address: int, shape: tuple[int, ...], strides: tuple[int, ...], unit: int, size: int) -> Any:
        layout = {"shape": shape, "strides": tuple(stride * unit for stride in strides), "typestr": f"V{size}"}
        return np.asarray(SimpleNamespace(__array_interface__={"data": (address, True), "version": 3, **layout}))

    first, second = views
    return are_near(bytes_of(first), bytes_of(second)) and np.may_share_memory(
        as_numpy(*first), as_numpy(*second), max_work=OVERLAP_STEPS
    )


def view_of_interface(interface: dict[str, Any], size: int) -> View:
    shape = tuple(interface["shape"])
    strides = interface.get("strides") or [math.prod(shape[at + 1 :]) * size for at in range(len(shape))]
    return interface["data"][0] or 0, shape, tuple(strides), 1, size


def numpy_type(name: str, dtype: Any) -> str:
    if dtype.kind == "b" or dtype.name == "bfloat16":
        return "bool" if dtype.kind == "b" else "bf16"
    if dtype.kind not in NUMPY_KINDS or dtype.itemsize > 8:
        raise InexpressibleError(f"'{name}' holds {dtype}, which cannot be recorded")
    return f"{dtype.kind}{8 * dtype.itemsize}"


class Arrays:
    """Those of one launch."""

    def __init__(self) -> None:
        self.storages: dict[int, int] = {}
        self.views: dict[str, View] = {}

    def describe(
        self, name: str, element: str, shape: Any, strides: Any, address: int, storage: tuple[int, int] | None
    ) -> Array:
        """`strides` count elements. `storage` is the allocation's address and size, if they are known."""
        shape, strides = tuple(map(int, shape)) or (1,), tuple(map(int, strides)) or (1,)
        if address % size_of(element):
            raise InexpressibleError(f"the address of '{name}' is not aligned to its elements")
        view = address, shape, strides, size_of(element), size_of(element)
        overlaps = tuple(other for other, theirs in self.views.items() if share_elements(view, theirs))
        self.views[name] = view
        start, size = storage or (bytes_of(view).start, len(bytes_of(view)))
        # Empty arrays all have the address zero, and share nothing.
        number = self.storages.setdefault(start or -1 - len(self.storages), len(self.storages))
        return Array(
            name, element, shape, strides, address % 16 == 0, number, max(address - start, 0), size, (), overlaps
        )

    def of_tensor(self, name: str, element: str, tensor: Any) -> Array:
        if not hasattr(tensor, "untyped_storage"):
            raise InexpressibleError(f"'{name}' is a {type(tensor).__name__}, whose shape is not known")
        storage = tensor.untyped_storage()
        place = storage.data_ptr(), storage.nbytes()
        return self.describe(name, element, tensor.shape, tensor.stride(), tensor.data_ptr(), place)

    def of_interface(self, name: str, value: Any, dtype: Any) -> Array:
        """CuPy's and Numba's. A host array is copied to an allocation of its own."""
        interface = getattr(value, "__cuda_array_interface__", None)
        address, shape, in_bytes, *_ = view_of_interface(interface or value.__array_interface__, dtype.itemsize)
        if interface is None:
            address = (1 << 63) + (len(self.views) << 48) + address % 16
        if any(stride % dtype.itemsize for stride in in_bytes):
            raise InexpressibleError(f"the strides of '{name}' are not whole elements")
        strides = [stride // dtype.itemsize for stride in in_bytes]
        # CuPy's pool rounds an allocation up, and the padding belongs to nobody.
        owner = getattr(value, "base", None)
        whole = getattr(owner, "__cuda_array_interface__", None)
        storage = (whole["data"][0], owner.nbytes) if whole and owner is not None else None
        return self.describe(name, numpy_type(name, dtype), shape, strides, address, storage)
