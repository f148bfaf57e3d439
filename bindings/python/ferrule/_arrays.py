"""Describes the arrays that the extension cannot borrow through DLPack's C interface. No framework is imported."""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.ma import MaskedArray

from ferrule._native import ForeignArray, Interface, Type
from ferrule._streams import LEGACY_STREAM, default_stream_of

SCALARS = {
    "bool": "bool",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
DLPACK_GPUS = (2, 13)


def comes_from(kind: type, *packages: str) -> bool:
    return any(base.__module__.partition(".")[0] in packages for base in kind.__mro__)


def is_immutable(kind: type) -> bool:
    return comes_from(kind, "jax", "jaxlib")


def is_tensor(kind: type) -> bool:
    return comes_from(kind, "torch") and issubclass(kind, sys.modules["torch"].Tensor)


def is_plain_tensor(kind: type) -> bool:
    return is_tensor(kind) and kind in (sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter)


def is_cupy_array(kind: type) -> bool:
    return kind is getattr(sys.modules.get("cupy"), "ndarray", None)


def scalar_name(dtype: np.dtype[Any]) -> str | None:
    return SCALARS.get(dtype.name) if dtype.isnative else None


def exchange_table(kind: type) -> object:
    """That interface tells neither of structured types nor of what is read-only."""
    if hasattr(kind, "__array_interface__") or is_immutable(kind):
        return None
    return getattr(kind, "__dlpack_c_exchange_api__", None)


@functools.lru_cache(maxsize=256)
def element_type(dtype: np.dtype[Any]) -> Type:
    if dtype.names and dtype.fields and dtype.itemsize != 0:
        fields = [(name, element_type(dtype[name]), dtype.fields[name][1]) for name in dtype.names]
        return Type.struct(f"{{{', '.join(dtype.names)}}}", fields, dtype.itemsize)
    if dtype.subdtype is not None:
        return functools.reduce(Type.array, reversed(dtype.shape), element_type(dtype.base))
    if dtype.isnative and dtype.name in ("complex64", "complex128"):
        part = Type.scalar(f"f{4 * dtype.itemsize}")
        return Type.struct(dtype.name, [("real", part, 0), ("imag", part, dtype.itemsize // 2)], dtype.itemsize)
    if scalar := scalar_name(dtype):
        return Type.scalar(scalar)
    raise ValueError(f"holds elements of type {str(dtype)!r}, which no contract can name")


def from_interface(owner: object, interface: Mapping[str, Any], kind: Interface) -> ForeignArray:
    dtype = getattr(owner, "dtype", None)
    if not isinstance(dtype, np.dtype):
        is_struct = interface["typestr"][1] == "V" and "descr" in interface
        dtype = np.lib.format.descr_to_dtype(interface["descr"] if is_struct else interface["typestr"])
    element = element_type(dtype)
    shape, strides = interface["shape"], interface.get("strides") or ()
    if interface.get("mask") is not None or isinstance(owner, MaskedArray):
        raise ValueError("has a mask, which a kernel would not see")
    if strides and any(stride % dtype.itemsize for extent, stride in zip(shape, strides, strict=True) if extent > 1):
        raise ValueError(f"has strides of {list(strides)} bytes, which are not whole elements of {dtype.itemsize}")
    address, is_read_only = interface["data"]
    steps = [stride // dtype.itemsize for stride in strides]
    stream = interface.get("stream")
    if not stream and kind != Interface.HOST:
        stream = default_stream_of(owner) or stream
    return ForeignArray(address or 0, element, shape, steps, not is_read_only, kind, stream, owner)


def from_dlpack(value: Any) -> ForeignArray:
    """The producer makes the stream that it is told of wait for the array."""
    is_torch = comes_from(type(value), "torch")
    stream = LEGACY_STREAM if value.__dlpack_device__()[0] in DLPACK_GPUS else None
    if is_torch:
        value = value.detach()
        stream = stream and (sys.modules["torch"].cuda.current_stream(value.device).cuda_stream or LEGACY_STREAM)
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(1, 1), copy=False)
    except TypeError:
        capsule = value.__dlpack__(stream=stream)
    return ForeignArray(capsule, not is_immutable(type(value)), stream or 0, is_torch)


def from_host(array: np.ndarray[Any, Any]) -> ForeignArray:
    return from_interface(array, array.__array_interface__, Interface.HOST)


def from_managed(array: np.ndarray[Any, Any]) -> ForeignArray:
    """A NumPy array with a CUDA array interface. A slice of one of Numba's lacks that, but its base has it."""
    holder: object = array
    while holder is not None and not hasattr(holder, "__cuda_array_interface__"):
        holder = getattr(holder, "base", None)
    stream = getattr(holder, "__cuda_array_interface__", {}).get("stream")
    return from_interface(array, array.__array_interface__ | {"stream": stream}, Interface.BOTH)


def find_description(value: Any) -> ForeignArray | int | float | None:
    if isinstance(value, np.generic):
        number = value.item()
        return (
            number if isinstance(number, int | float) and value.dtype.kind not in "mM" else from_host(np.asarray(value))
        )
    if isinstance(value, np.ndarray):
        is_managed = type(value) is not np.ndarray and hasattr(type(value), "__cuda_array_interface__")
        return from_managed(value) if is_managed else from_host(value)
    # PyTorch's array interface has no stream, and JAX's waits on the host.
    prefers_dlpack = comes_from(type(value), "torch", "jax", "jaxlib")
    if not prefers_dlpack and (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        return from_interface(value, interface, Interface.CUDA)
    if hasattr(value, "__dlpack__"):
        return from_dlpack(value)
    if isinstance(value, float):
        return float(value)
    if hasattr(value, "__array_interface__"):
        return from_host(np.asarray(value))
    try:
        memoryview(value).release()
    except TypeError:
        return int(value) if hasattr(value, "__index__") else None
    return from_host(np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value))


def describe(value: object) -> ForeignArray | int | float | str | None:
    """A string says why it cannot be used, in the words after its name. None is for what is no array or number."""
    try:
        return find_description(value)
    except ValueError as error:
        return str(error)
    except Exception as error:
        return f"cannot be exported by its framework: {type(error).__name__}: {error}"
