"""A kernel as a functional PyTorch operator, with its gradient."""

import functools
import hashlib
import itertools
import marshal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ferrule import _native, _tensors, _torch
from ferrule._functional import Functional
from ferrule._gradients import Backward, as_tuple
from ferrule._shapes import Extremes, Layout

EXTREMES = Extremes(torch.sym_min, torch.sym_max)
NO_SLOT = -1


def describe(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return Layout(str(value.dtype).removeprefix("torch."), tuple(value.shape))
    return value


def allocator(layout: Layout, device: torch.device) -> Callable[[], torch.Tensor]:
    dtype = getattr(torch, layout.dtype)
    if layout.strides is None:
        return functools.partial(torch.empty, layout.shape, dtype=dtype, device=device)
    return functools.partial(torch.empty_strided, layout.shape, layout.strides, dtype=dtype, device=device)


def copier(layout: Layout, device: torch.device) -> Callable[[torch.Tensor], torch.Tensor]:
    allocate = allocator(layout, device)
    return lambda source: allocate().copy_(source)


@dataclass
class Torch:
    """The framework of one backward pass."""

    device: torch.device
    operator: Any
    extremes: Extremes = EXTREMES

    describe = staticmethod(describe)

    def zeros(self, layout: Layout) -> torch.Tensor:
        return allocator(layout, self.device)().zero_()

    def call(self, *arguments: object) -> Any:
        takes_device = len(arguments) < len(self.operator._schema.arguments)
        return self.operator(*arguments, *[self.device] * takes_device)


def name_backward(forward: str) -> str:
    """A new name each time, since the graphs that an operator has made go on using it after it is replaced."""
    names = (f"ferrule::{forward.replace('::', '_')}_backward{number or ''}" for number in itertools.count())
    return next(name for name in names if name not in _torch.libraries)


class Operator:
    def __init__(self, function: Functional, name: str) -> None:
        self.function = function
        self.takes_device = not any(each.is_array and not each.is_optional for each in function.inputs)
        self.backward = None if function.backward is None else Backward(function, function.backward)
        # A compiler traces the backward pass too, so its kernel must be an operator.
        self.backward_operator = (
            register(function.backward, name_backward(name)) if isinstance(function.backward, Functional) else None
        )

    def name_arguments(self, arguments: Sequence[Any]) -> dict[str, Any]:
        return {each.name: value for each, value in zip(self.function.inputs, arguments, strict=False)}

    def lay_out(self, arguments: Sequence[Any]) -> tuple[Mapping[str, Layout], torch.device]:
        """The results go where the launch does: on a GPU, if any argument is on one."""
        given = self.name_arguments([describe(value) for value in arguments])
        devices = [value.device for value in arguments if isinstance(value, torch.Tensor)]
        device = arguments[-1] if self.takes_device else max(devices, key=lambda each: each.type != "cpu")
        return self.function.plan(given, EXTREMES).layouts, device

    def plan(self, *arguments: object) -> tuple[Callable[..., torch.Tensor], ...]:
        layouts, device = self.lay_out(arguments)
        return tuple(
            _native.TensorFactory(allocator(layouts[name], device), self.function.zeroed)
            if name in self.function.fresh
            else copier(layouts[name], device)
            for name in self.function.results
        )

    def fake(self, *arguments: object) -> Any:
        layouts, device = self.lay_out(arguments)
        results = tuple(allocator(layouts[name], device)() for name in self.function.results)
        return results[0] if len(results) == 1 else results

    def relaunch(self, arguments: Sequence[object], results: Sequence[torch.Tensor]) -> None:
        """With copies of the inputs, in case their strides or addresses were the trouble. If not, it raises."""
        layouts, _ = self.lay_out(arguments)
        values = dict(zip(self.function.results, results, strict=True))
        for parameter, value in zip(self.function.inputs, arguments, strict=False):
            if parameter.name not in values and not parameter.is_result_size:
                is_tensor = isinstance(value, torch.Tensor)
                values[parameter.name] = self.copy_if_unusual(value, layouts[parameter.name]) if is_tensor else value
        self.function.kernel(**values)

    @staticmethod
    def copy_if_unusual(tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
        is_usual = layout.strides is None and tensor.is_contiguous() and tensor.data_ptr() % 256 == 0
        return tensor if is_usual else copier(layout, tensor.device)(tensor)

    def record(self, go_on: Callable[..., Any], *arguments: object) -> Any:
        tensors = _torch.find_tensors(self.function.kernel, self.function.inputs, arguments)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors.values()):
            return KernelCall.apply(self, go_on, *arguments)
        return go_on(*arguments)


class KernelCall(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, operator: Operator, go_on: Callable[..., Any], *arguments: object) -> Any:
        results = go_on(*arguments)
        named = dict(zip(operator.function.results, as_tuple(results), strict=True))
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*(named[name] for name in operator.function.detached))
        context.operator = operator
        context.given = operator.name_arguments([describe(value) for value in arguments])
        values = named | operator.name_arguments(arguments)
        context.save_for_backward(*(values[name] for name in (operator.backward.saved if operator.backward else ())))
        return results

    @staticmethod
    def backward(context: Any, *arriving: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        operator: Operator = context.operator
        gradients: list[torch.Tensor | None] = [None] * len(context.needs_input_grad)
        first = next((each for each in arriving if each is not None), None)
        if first is None:
            return tuple(gradients)
        incoming, found, problem = dict(zip(operator.function.results, arriving, strict=True)), {}, None
        if (backward := operator.backward) and not (problem := backward.find_ignored(incoming)):
            saved = dict(zip(backward.saved, context.saved_tensors, strict=True))
            found = backward.compute(context.given, saved, incoming, Torch(first.device, operator.backward_operator))
        for position, (name, value) in enumerate(context.given.items(), 2):
            if name in found:
                gradients[position] = found[name]
            elif context.needs_input_grad[position]:
                lack = f"the kernel {operator.function.kernel.__name__!r} has no derivative for {name!r}"
                missing = _tensors.missing_gradient(first, problem or f"{lack}; give it one with backward=")
                gradients[position] = missing.to(getattr(torch, value.dtype)).expand(value.shape)
        return tuple(gradients)


def change_cache_key(function: Functional, name: str) -> None:
    """torch.compile stores programs on disk, and knows an operator there only by its name. But such a program has the
    shapes of the results and the backward pass built in."""
    code = getattr(function.backward, "__code__", None)
    backward = (
        function.backward.kernel.__name__
        if isinstance(function.backward, Functional)
        else code and marshal.dumps(code, 2)
    )
    facts = (name, function.kernel._contract(), function.like, sorted(function.detached), backward)
    settings = torch.compiler.config
    settings.cache_key_tag = hashlib.sha256(repr((settings.cache_key_tag, facts)).encode()).hexdigest()


def register(function: Functional, name: str) -> Any:
    operator = Operator(function, name)
    change_cache_key(function, name)
    declared = [_torch.declare(each) for each in function.inputs] + ["Device device"] * operator.takes_device
    results = "Tensor" if len(function.results) == 1 else f"({', '.join('Tensor' for _ in function.results)})"
    slots = [NO_SLOT if each.is_result_size else function.kernel._slot(each.name) for each in function.inputs]
    sizes = [
        place for place, each in enumerate(function.inputs) if not each.is_array and each.name in function.shape_names
    ]
    backend = _native.OperatorBackend(
        function.kernel,
        slots + [NO_SLOT] * operator.takes_device,
        [function.kernel._slot(result) for result in function.results],
        sizes + [len(slots)] * operator.takes_device,
        _tensors.uncompiled(operator.plan),
        _tensors.uncompiled(operator.relaunch),
    )
    return _torch.define(name, f"({', '.join(declared)}) -> {results}", backend, operator.fake, operator.record)
