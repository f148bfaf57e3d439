"""Where the frameworks' arrays lie in their allocations."""

import math
from typing import Any

from ferrule.check.launches import Array, size_of
from ferrule.check.recording.recorder import InexpressibleError

NUMPY_KINDS = {"i": "i", "u": "u", "f": "f"}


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

    def describe(
        self, name: str, element: str, shape: Any, strides: Any, address: int, storage: tuple[int, int] | None
    ) -> Array:
        """`strides` count elements. `storage` is the allocation's address and size, if they are known."""
        shape, strides = tuple(map(int, shape)) or (1,), tuple(map(int, strides)) or (1,)
        if storage is None:
            reaches = [(extent - 1) * stride * size_of(element) for extent, stride in zip(shape, strides, strict=True)]
            span = sum(map(abs, reaches)) + size_of(element) if math.prod(shape) else 0
            storage = address + sum(min(reach, 0) for reach in reaches), span
        start, size = storage
        # Empty arrays all have the address zero, and share nothing.
        number = self.storages.setdefault(start or -1 - len(self.storages), len(self.storages))
        return Array(name, element, shape, strides, address % 16 == 0, number, max(address - start, 0), size)

    def of_tensor(self, name: str, element: str, tensor: Any) -> Array:
        if not hasattr(tensor, "untyped_storage"):
            raise InexpressibleError(f"'{name}' is a {type(tensor).__name__}, whose shape is not known")
        storage = tensor.untyped_storage()
        place = storage.data_ptr(), storage.nbytes()
        return self.describe(name, element, tensor.shape, tensor.stride(), tensor.data_ptr(), place)

    def of_interface(self, name: str, value: Any, dtype: Any) -> Array:
        """CuPy's and Numba's. A host array is copied to an allocation of its own."""
        interface = getattr(value, "__cuda_array_interface__", None) or value.__array_interface__
        shape = interface["shape"]
        in_bytes = interface.get("strides") or [math.prod(shape[at + 1 :]) * dtype.itemsize for at in range(len(shape))]
        if any(stride % dtype.itemsize for stride in in_bytes):
            raise InexpressibleError(f"the strides of '{name}' are not whole elements")
        strides = [stride // dtype.itemsize for stride in in_bytes]
        # CuPy's pool rounds an allocation up, and the padding belongs to nobody.
        owner = getattr(value, "base", None)
        whole = getattr(owner, "__cuda_array_interface__", None)
        storage = (whole["data"][0], owner.nbytes) if whole and owner is not None else None
        return self.describe(name, numpy_type(name, dtype), shape, strides, interface["data"][0] or 0, storage)
