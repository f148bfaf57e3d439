"""The frameworks' streams as CUDA's handles. No framework is imported."""

import sys
from typing import Any

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2


def default_stream_of(value: object) -> int:
    """What a handle of zero means to the framework that an array or a stream comes from."""
    if not type(value).__module__.startswith("numba."):
        return 0
    settings = (sys.modules.get(name) for name in ("numba.cuda.core.config", "numba.core.config"))
    return PER_THREAD_STREAM if any(getattr(each, "CUDA_PER_THREAD_DEFAULT_STREAM", 0) for each in settings) else 0


def stream_handle(stream: Any) -> int:
    """From a handle, or from a stream of PyTorch, CuPy, Numba or cuda.core."""
    if callable(protocol := getattr(stream, "__cuda_stream__", None)):
        return int(protocol()[1]) or default_stream_of(stream)
    for name in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, name):
            handle = getattr(stream, name)
            return int(getattr(handle, "value", handle) or 0) or default_stream_of(stream)
    torch = sys.modules.get("torch")
    # PyTorch's class for the streams of all accelerators has only its own number for one.
    if torch is not None and isinstance(stream, torch.Stream) and stream.device.type == "cuda":
        numbers = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        return int(torch.cuda.Stream(**numbers).cuda_stream)
    if isinstance(stream, int) and stream >= 0:
        return stream
    raise TypeError(f"{stream!r} is not a CUDA stream")
