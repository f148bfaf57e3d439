"""Replaces Triton's launcher and autotuner with ones that only take notes."""

import sys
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


def record_launches() -> dict[tuple[str, str], Launch]:
    """Returns the dictionary to which each kernel's first launch will be added."""
    launches: dict[tuple[str, str], Launch] = {}

    def launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kernel.arg_names if name in kwargs})
        bound.apply_defaults()
        sizes = [int(size) for size in (grid(bound.arguments) if callable(grid) else grid)]
        module, name = kernel.fn.__module__, kernel.fn.__name__
        if warmup or 0 in sizes or (module, name) in launches:
            return
        try:
            if not hasattr(sys.modules[module], name):
                raise InexpressibleError(f"'{name}' is no member of its module")
            arguments = {each.name: describe(each, bound.arguments[each.name]) for each in kernel.params}
            launches[module, name] = Launch(module, name, write_contract(name, arguments, kwargs, sizes))
        except InexpressibleError as error:
            launches[module, name] = Launch(module, name, "", str(error))

    def launch_first_config(tuner: Any, *args: Any, **kwargs: Any) -> None:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        config = tuner.best_config = tuner.prune_configs(kwargs)[0]
        if config.pre_hook is not None:
            config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
        tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    triton.JITFunction.run = launch
    triton.runtime.Autotuner.run = launch_first_config
    return launches
