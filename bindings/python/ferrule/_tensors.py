"""What makes a launch an in-place operation to PyTorch. It is imported when a tensor is first in doubt.

A function that finds a problem returns it as the words that follow the argument's name.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import torch
from torch.autograd import forward_ad

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def uncompiled(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Inside a compiled function, torch.compile takes up any Python code that a launch calls, and loses its effects."""
    # It imports the compiler, which takes seconds, so it waits until the program has done that.
    # The partial is there since PyTorch sets an attribute, which a bound method does not allow.
    disabled = torch._disable_dynamo(functools.partial(function))

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return (disabled if "torch._dynamo" in sys.modules else function)(*arguments, **keywords)

    return call


@uncompiled
def class_problem(tensor: torch.Tensor) -> str | None:
    """A class that computes its own operators need not keep its values in its memory, or have any."""
    if type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
        return None
    return (
        f"is a {type(tensor).__name__}, whose values a kernel cannot reach; "
        "pass a plain tensor, or call the kernel's torch_op"
    )


@uncompiled
def memory_problem(tensor: torch.Tensor) -> str | None:
    with torch._C.DisableTorchFunction():
        for is_deferred, remedy in ((tensor.is_conj(), "resolve_conj"), (tensor.is_neg(), "resolve_neg")):
            if is_deferred:
                return f"has a change of sign that is not yet in its memory; pass its {remedy}()"
        if tensor.numel() == 0:
            return None
        start = int(tensor.storage_offset()) * tensor.element_size()
        steps = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
        needed = start + (steps + 1) * tensor.element_size()
        held = tensor.untyped_storage().nbytes() if tensor.data_ptr() not in (0, start) else 0
    return f"needs {needed} bytes of its storage, which has {held}" if needed > held else None


@uncompiled
def tracing_problem() -> str | None:
    if torch.jit.is_tracing() or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
        return "is written while PyTorch records a trace, which would leave the launch out; call the kernel's torch_op"
    return None


def has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


@uncompiled
def write_problem(tensor: torch.Tensor, gains_gradient: bool = False) -> str | None:
    """With `gains_gradient`, what is written depends on a tensor that requires one."""
    with torch._C.DisableTorchFunction():
        if not torch.is_inference_mode_enabled() and tensor.is_inference():
            return "is written, but is an inference tensor outside torch.inference_mode()"
        if has_tangent(tensor):
            return "is written, but has a forward-mode tangent, which the kernel would leave as it is"
        if not torch.is_grad_enabled() or not (tensor.requires_grad or gains_gradient):
            return None
        remedy = "launch under torch.no_grad(), or write a clone"
        base = tensor._base
        # This comes first, since asking such a view whether it is a leaf can raise.
        if base is not None and torch._C._autograd._get_creation_meta(tensor).name != "DEFAULT":
            return f"is written, but is a view that autograd does not allow to change in place; {remedy}"
        if tensor.requires_grad and tensor.is_leaf:
            return f"is written, but is a leaf that requires a gradient; {remedy}"
        if base is not None and base.requires_grad and base.is_leaf:
            return f"is written, but is a view of a leaf that requires a gradient; {remedy}"
    return None


def refuse_gradient(gradient: torch.Tensor, message: str) -> torch.Tensor:
    raise RuntimeError(message)


# An operator, so that torch.compile can trace a backward pass that may never run.
missing_gradient = torch.library.custom_op("ferrule::missing_gradient", refuse_gradient, mutates_args=())
missing_gradient.register_fake(lambda gradient, _: gradient.new_empty(()))


class KernelWrite(torch.autograd.Function):  # type: ignore[misc]
    """Stands in a tensor's history for the kernel that wrote it, and raises if a backward pass gets there."""

    @staticmethod
    def forward(written: torch.Tensor, _kernel: str, *_sources: torch.Tensor) -> torch.Tensor:
        return written

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], _output: torch.Tensor) -> None:
        written, context.kernel, *sources = inputs
        context.mark_dirty(written)
        context.layouts = [(tensor.shape, tensor.dtype, tensor.device) for tensor in (written, *sources)]

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        missing = missing_gradient(
            gradient,
            f"the kernel {context.kernel!r} wrote a tensor that this gradient passes through, and has no derivative; "
            "call it as a functional operator that has one, or detach its arguments",
        )
        first, *rest = (missing.to(device, dtype).expand(shape) for shape, dtype, device in context.layouts)
        return first, None, *rest


def is_differentiable(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


@uncompiled
def note_write(tensor: torch.Tensor, kernel: str, sources: Sequence[torch.Tensor] = ()) -> None:
    """`sources` are the tensors that require a gradient, and that what was written may depend on."""
    with torch._C.DisableTorchFunction():
        if torch.is_grad_enabled() and (tensor.requires_grad or (sources and is_differentiable(tensor))):
            KernelWrite.apply(tensor, kernel, *(source for source in sources if source is not tensor))
        else:
            torch.autograd.graph.increment_version(tensor)
