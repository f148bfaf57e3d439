"""Replaces Triton's launcher and autotuner with ones that only take notes."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.jit import mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from ..triton_packages import Launch
from .contracts import Array, InexpressibleError, Scalar, TypeName, write_contract

# Triton's names of types, where a contract has another.
TYPES = {
    "fp8e4nv": "f8e4m3",
    "fp8e5": "f8e5m2",
    "fp16": "f16",
    "fp32": "f32",
    "fp64": "f64",
    "u1": "bool",
    "i1": "bool",
}


def type_name(tritons: str) -> TypeName:
    name = tritons.lstrip("*").replace("uint", "u").replace("int", "i")
    return TypeName(TYPES.get(name, name))


def describe(parameter: Any, value: Any) -> object:
    if isinstance(value, tl.constexpr):
        value = value.value
    elif isinstance(value, torch.Tensor):
        return Array(type_name(mangle_type(value)), tuple(value.shape), value.stride(), value.data_ptr())
    elif isinstance(value, TensorDescriptor):
        shape, strides, block = map(tuple, (value.shape, value.strides, value.block_shape))
        return Array(type_name(mangle_type(value.base)), shape, strides, value.base.data_ptr(), block)
    elif isinstance(value, int | float) and not parameter.is_constexpr:
        return Scalar(type_name(parameter.annotation_type or mangle_type(value)), value)
    return type_name(value.name) if isinstance(value, tl.dtype) else value


def first_config(configs: Sequence[Any]) -> Any:
    return configs[0]


def typical_config(configs: Sequence[Any]) -> Any:
    """The nearest to Triton's defaults, 4 warps and 3 stages, and then to tiles of 64.

    Lists of configs tend to start with one warp or one stage. A tuner seldom picks that, and it compiles to simpler
    code, without wgmma or a pipeline.
    """

    def distance(config: Any) -> tuple[float, ...]:
        tiles = [size for size in config.kwargs.values() if type(size) is int and size > 0]
        from_64 = sum(abs(math.log2(size / 64)) for size in tiles)
        return abs(math.log2(config.num_warps / 4)), abs(config.num_stages - 3), from_64

    return min(configs, key=distance)


def record_launches(choose_config: Callable[[Sequence[Any]], Any]) -> dict[tuple[str, str], Launch]:
    """Returns the dictionary to which each kernel will be added at its first launch."""
    launches: dict[tuple[str, str], Launch] = {}

    def launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kernel.arg_names if name in kwargs})
        bound.apply_defaults()
        sizes = [int(size) for size in (grid(bound.arguments) if callable(grid) else grid)]
        module, name = kernel.fn.__module__, kernel.fn.__name__
        if warmup or 0 in sizes:
            return
        try:
            if not hasattr(sys.modules[module], name):
                raise InexpressibleError(f"'{name}' is no member of its module")
            arguments = {each.name: describe(each, bound.arguments[each.name]) for each in kernel.params}
            contract = write_contract(name, arguments, kwargs, sizes)
        except InexpressibleError as error:
            launches.setdefault((module, name), Launch(module, name, "", str(error)))
            return
        known = launches.setdefault((module, name), Launch(module, name, contract))
        if contract != known.contract and contract not in known.later:
            known.later.append(contract)

    def launch_one_config(tuner: Any, *args: Any, **kwargs: Any) -> None:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        config = tuner.best_config = choose_config(tuner.prune_configs(kwargs))
        if config.pre_hook is not None:
            config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
        tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    triton.JITFunction.run = launch
    triton.runtime.Autotuner.run = launch_one_config
    return launches
