"""Arguments for the workloads."""

from collections.abc import Callable
from typing import Any

import torch

Calls = dict[str, Callable[[], Any]]


def values(*shape: int, dtype: Any = torch.bfloat16) -> Any:
    """Has a gradient, so that the backward kernels are launched, and is no leaf, so that it may be overwritten."""
    return torch.randn(shape, dtype=dtype, requires_grad=True).clone()


def floats(*shape: int) -> Any:
    return values(*shape, dtype=torch.float32)


def indices(limit: int, *shape: int) -> Any:
    return torch.randint(limit, shape)
