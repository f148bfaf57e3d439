"""A kernel as a JAX function: a custom call through XLA's FFI, with its gradient. native/xla_handler.hpp runs it."""

import functools
import hashlib
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ferrule import _native
from ferrule._functional import Functional, Input
from ferrule._gradients import Backward
from ferrule._native import Source
from ferrule._shapes import Extremes, Layout, dense_strides

TARGET = "ferrule_launch"
EXTREMES = Extremes(jax.core.min_dim, jax.core.max_dim)

# JAX keeps the one for CUDA until its plug-in is loaded, if it ever is.
jax.ffi.register_ffi_target(TARGET, _native.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(TARGET, _native.xla_handler(True), platform="CUDA")


def register_kernel(function: Functional) -> int:
    """The number comes from the kernel's contents, so it is the same in every process, and JAX's caches hold."""
    kernel = function.kernel
    if {"stream", "device"} & kernel._options.keys():
        raise function.refusal("XLA chooses its stream and its device")
    named = repr((kernel.__name__, sorted(kernel._options.items()))).encode()
    number = int.from_bytes(hashlib.sha256(named + kernel._module.encode()).digest()[:8], signed=True)
    _native.register_for_xla(number, kernel)
    return number


def encode_number(value: int | float | None) -> tuple[Source, int]:
    if value is None:
        return Source.NONE, 0
    if isinstance(value, float):
        return Source.REAL, int(np.float64(value).view(np.int64))
    return (Source.SIGNED, value) if value < 1 << 63 else (Source.UNSIGNED, value - (1 << 64))


def describe(value: object) -> object:
    return Layout(value.dtype.name, value.shape) if isinstance(value, jax.Array) else value


@dataclass
class Jax:
    """The framework of a backward pass."""

    function: Any
    extremes: Extremes = EXTREMES

    describe = staticmethod(describe)

    def zeros(self, layout: Layout) -> jax.Array:
        return jnp.zeros(layout.shape, layout.dtype)

    def call(self, *arguments: object) -> Any:
        return self.function(*arguments)


class CustomCall:
    """One call. `given` is as for `Functional.plan`, but lacks the numbers that are known only when it runs."""

    def __init__(self, function: Functional, number: int, given: Mapping[str, Any]) -> None:
        self.function = function
        self.number = number
        self.given = given
        self.layouts = function.plan(given, EXTREMES).layouts

    def order_axes(self, name: str) -> list[int]:
        """From the outermost in memory."""
        shape, strides = self.layouts[name].shape, self.layouts[name].strides
        if strides is None or 0 in shape:
            return list(range(len(shape)))
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        dense = dense_strides([shape[axis] for axis in order])
        if any(shape[axis] != 1 and strides[axis] != stride for axis, stride in zip(order, dense, strict=True)):
            raise self.function.refusal(f"{name!r} must have strides {list(strides)}, but JAX's arrays are dense")
        return order

    def __call__(self, operands: Mapping[str, jax.Array]) -> tuple[jax.Array, ...]:
        function, layouts = self.function, self.layouts
        orders = {name: self.order_axes(name) for name in layouts}
        # XLA makes a result out of an operand that is aliased to it, and copies that if it is still needed.
        zeros = {
            name: jnp.zeros(layouts[name].shape, layouts[name].dtype) for name in function.fresh if function.zeroed
        }
        buffers = {name: jnp.transpose(value, orders.get(name)) for name, value in {**operands, **zeros}.items()}
        places = {name: place for place, name in enumerate(buffers)}
        sources = {
            name: (Source.OPERAND if name in layouts else Source.SCALAR_OPERAND, places[name]) for name in operands
        }
        sources |= {name: (Source.RESULT, place) for place, name in enumerate(function.results)}
        for each in function.inputs:
            if each.name not in sources and not each.is_result_size:
                sources[each.name] = encode_number(self.given[each.name])
        words = [self.number]
        for name, (source, word) in sources.items():
            words += [function.kernel._slot(name), int(source), word, *orders.get(name, ())]
        shapes = [
            jax.ShapeDtypeStruct([layouts[name].shape[axis] for axis in orders[name]], layouts[name].dtype)
            for name in function.results
        ]
        aliases = {places[name]: place for place, name in enumerate(function.results) if name in places}
        call = jax.ffi.ffi_call(TARGET, shapes, input_output_aliases=aliases, vmap_method="sequential")
        results = zip(function.results, call(*buffers.values(), launch=np.array(words, np.int64)), strict=True)
        return tuple(jnp.transpose(result, np.argsort(orders[name]).tolist()) for name, result in results)


def differentiate(call: CustomCall, backward: Backward, framework: Jax) -> Any:
    function = call.function
    differentiable: Any = jax.custom_vjp(call.__call__)

    def forward(primals: Mapping[str, Any]) -> tuple[tuple[jax.Array, ...], Any]:
        operands = {name: primal.value for name, primal in primals.items()}
        results = differentiable(operands)
        values = dict(zip(function.results, results, strict=True)) | operands
        saved = {name: value for name, value in values.items() if name in backward.saved or name not in call.layouts}
        # The keys of a dict pass from here to there as they are.
        return results, (
            saved,
            dict.fromkeys(operands),
            {name: None for name, each in primals.items() if each.perturbed},
        )

    def pull_back(residuals: Any, cotangents: Sequence[Any]) -> tuple[dict[str, jax.Array | None]]:
        saved, gradients, needed = residuals
        incoming = {
            name: None if isinstance(cotangent, SymbolicZero) or cotangent.dtype == jax.dtypes.float0 else cotangent
            for name, cotangent in zip(function.results, cotangents, strict=True)
        }
        if problem := backward.find_ignored(incoming):
            raise function.refusal(problem)
        found = backward.compute(call.given, saved, incoming, framework)
        for name in needed:
            if name not in found:
                raise function.refusal(f"its backward pass gives no gradient for {name!r}")
            if found[name] is not None:
                gradients = gradients | {name: found[name].astype(call.layouts[name].dtype)}
        return (gradients,)

    differentiable.defvjp(forward, pull_back, symbolic_zeros=True)
    return differentiable


def read_input(function: Functional, parameter: Input, value: Any) -> jax.Array | int | float | None:
    if parameter.is_array and value is None and parameter.is_optional:
        return None
    if parameter.is_array:
        if not isinstance(value, jax.Array | np.ndarray) and not hasattr(value, "__jax_array__"):
            raise function.refusal(f"{parameter.name!r} must be an array, but is a {type(value).__name__}")
        return jnp.asarray(value)
    if jnp.ndim(value) != 0:
        raise function.refusal(f"{parameter.name!r} must be a number, but has shape {list(jnp.shape(value))}")
    if isinstance(value, jax.Array) and parameter.name not in function.shape_names:
        is_narrow = jnp.issubdtype(value.dtype, jnp.floating) and value.dtype.itemsize < 4
        return value.astype(np.float32) if is_narrow else value
    if isinstance(value, jax.core.Tracer):
        raise function.refusal(f"a shape depends on {parameter.name!r}, so that must be static")
    number = value.item() if hasattr(value, "item") else value
    if isinstance(number, float) and parameter.name not in function.shape_names:
        return number
    if not hasattr(number, "__index__") or not -(1 << 63) <= number < 1 << 64:
        raise function.refusal(f"{parameter.name!r} must fit {parameter.element}, but is {number!r}")
    return operator.index(number)


def make_function(function: Functional) -> Callable[..., Any]:
    number, signature = register_kernel(function), function.signature
    backward = None if function.backward is None else Backward(function, function.backward)
    framework = Jax(make_function(function.backward) if isinstance(function.backward, Functional) else None)

    @functools.wraps(function.kernel, ("__name__", "__doc__"), ())
    def call(*arguments: object, **keywords: object) -> Any:
        named = zip(function.inputs, signature.bind(*arguments, **keywords).args, strict=True)
        values = {parameter.name: read_input(function, parameter, value) for parameter, value in named}
        operands = {name: value for name, value in values.items() if isinstance(value, jax.Array)}
        given: dict[str, Any] = {name: value for name, value in values.items() if name not in operands}
        for each in function.inputs:
            if each.is_array and each.name in operands:
                given[each.name] = describe(operands[each.name])
        custom_call = CustomCall(function, number, given)
        results = (custom_call if backward is None else differentiate(custom_call, backward, framework))(operands)
        pairs = zip(function.results, results, strict=True)
        results = tuple(jax.lax.stop_gradient(each) if name in function.detached else each for name, each in pairs)
        return results[0] if len(results) == 1 else results

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call
