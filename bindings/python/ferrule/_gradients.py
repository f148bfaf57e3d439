"""Matches a backward kernel or function to its forward kernel, by the names of its parameters.

For `softmax(x: read, y: write)`, the backward pass may take `x`, `y`, any number or size of that contract, and `dy`,
the gradient of `y`. A kernel then writes `dx`, and a function returns it.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ferrule._functional import DTYPES, Functional, holds
from ferrule._module import python_name
from ferrule._shapes import Extremes, Layout, Sizes


class Framework(Protocol):
    extremes: Extremes

    def describe(self, value: object) -> object:
        """The Layout of an array. Anything else stays as it is."""

    def zeros(self, layout: Layout) -> Any: ...
    def call(self, *arguments: object) -> Any:
        """Calls the backward kernel, as this framework's operator."""


def gradient_names(name: str) -> tuple[str, ...]:
    return f"d{name}", f"d_{name}", f"grad_{name}", f"{name}_grad"


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


class Backward:
    def __init__(self, forward: Functional, rule: Functional | Callable[..., Any]) -> None:
        self.forward = forward
        self.rule = rule
        arrays = [each.name for each in forward.inputs if each.is_array]
        self.differentiable = [
            name
            for name in arrays
            if any((own[name]["element"] or "f").startswith(("f", "bf")) for own, _ in forward.bodies)
        ]
        names = {each.name for each in forward.inputs}.union(forward.results)
        names |= {
            size
            for own, _ in forward.bodies
            for array in own.values()
            for size in array["extents"]
            if isinstance(size, str)
        }
        self.values = {spelled: name for name in names for spelled in (name, python_name(name))}
        """What each name of the backward pass means, if it is one of the forward pass."""
        self.incoming = self._index_gradients(forward.results)
        self.outgoing = self._index_gradients(self.differentiable)
        self.parameters = self._check_kernel(rule) if isinstance(rule, Functional) else self._check_function(rule)
        self.taken = {self.incoming[name] for name in self.parameters if name in self.incoming}
        """The results whose gradients it takes."""
        wanted = {self.values.get(name) for name in self.parameters}
        self.saved = [name for name in (*arrays, *forward.fresh) if name in wanted]
        """The arrays that it needs of the forward pass. One that is both input and result is needed as it was."""

    def _index_gradients(self, arrays: list[str]) -> dict[str, str]:
        return {spelled: name for name in arrays for spelled in gradient_names(name) if spelled not in self.values}

    def _require_known(self, name: str) -> None:
        if name not in self.values and name not in self.incoming:
            offered = [each.name for each in self.forward.inputs] + self.forward.fresh
            offered += [gradient_names(result)[0] for result in self.forward.results]
            raise self.forward.refusal(f"its backward pass takes {name!r}, which is none of {', '.join(offered)}")

    def _check_function(self, function: Callable[..., Any]) -> list[str]:
        names = []
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.default is parameter.empty or name in self.values or name in self.incoming:
                self._require_known(name)
                names.append(name)
        return names

    def _check_kernel(self, kernel: Functional) -> list[str]:
        gradients = [name for name in kernel.results if name in self.outgoing]
        if not gradients:
            expected = " or ".join(repr(gradient_names(name)[0]) for name in self.differentiable) or "a gradient"
            raise self.forward.refusal(f"its backward kernel {kernel.kernel.__name__!r} does not write {expected}")
        told = {size for own, _ in kernel.bodies for name in gradients for size in own[name]["extents"]}
        for each in kernel.inputs:
            if each.name not in gradients and not (each.is_result_size and each.name in told):
                self._require_known(each.name)
        return [each.name for each in kernel.inputs]

    def find_ignored(self, incoming: Mapping[str, Any]) -> str | None:
        """Why no gradient can be computed, if one passes through a result that the backward pass leaves out."""
        for name, gradient in incoming.items():
            if gradient is not None and name not in self.taken | self.forward.detached:
                return (
                    f"a gradient passes through {name!r} of {self.forward.kernel.__name__!r}, but its backward pass "
                    f"takes no {gradient_names(name)[0]!r}; to treat it as a constant, pass detached=[{name!r}]"
                )
        return None

    def compute(
        self, given: Mapping[str, Any], saved: Mapping[str, Any], incoming: Mapping[str, Any], framework: Framework
    ) -> dict[str, Any]:
        """Returns the gradients by input. None means zero, and one that is left out is not known.

        `given` is as for `Functional.plan`. `saved` has the arrays in `self.saved`, and any number that `given` lacks.
        `incoming` has None for a result that the gradient does not pass through.
        """
        plan = self.forward.plan(given, framework.extremes)
        known = plan.sizes | dict(given) | dict(saved)
        arguments = {name: known[self.values[name]] for name in self.parameters if self.values.get(name) in known}
        for name in self.incoming.keys() & self.parameters:
            gradient, layout = incoming[self.incoming[name]], plan.layouts[self.incoming[name]]
            arguments[name] = framework.zeros(layout) if gradient is None else gradient
        if isinstance(self.rule, Functional):
            return self._call_kernel(self.rule, given, arguments, framework)
        gradients = as_tuple(self.rule(**arguments))
        if len(gradients) != len(self.differentiable):
            raise self.forward.refusal(
                f"its backward function returns {len(gradients)} values, not one for each of {self.differentiable}"
            )
        return dict(zip(self.differentiable, gradients, strict=True))

    def _call_kernel(
        self, kernel: Functional, given: Mapping[str, Any], arguments: dict[str, Any], framework: Framework
    ) -> dict[str, Any]:
        gradients = {name: given[self.outgoing[name]] for name in kernel.results if name in self.outgoing}
        primals = {name: primal for name, primal in gradients.items() if primal is not None}
        described = {name: framework.describe(value) for name, value in arguments.items()}
        layouts = {
            name: value
            for name, value in described.items()
            if isinstance(value, Layout) and name in kernel.bodies[0][0]
        }
        typed = (own for own, _ in kernel.bodies if all(holds(own[name], each.dtype) for name, each in layouts.items()))
        numbers = {name: value for name, value in arguments.items() if described[name] is value and value is not None}
        sizes = Sizes(next(typed, kernel.bodies[0][0]), numbers, framework.extremes)
        for name, layout in (primals | layouts).items():
            sizes.bind(name, layout.shape)
        for each in kernel.inputs:
            if each.name in gradients and each.name not in arguments:
                # The kernel adds to it. That of an absent array is computed too, and dropped.
                shape = primals[each.name].shape if each.name in primals else sizes.find_shape(each.name)
                element = sizes.arrays[each.name]["element"]
                arguments[each.name] = framework.zeros(
                    Layout(DTYPES[element] if element else primals[each.name].dtype, shape)
                )
            elif each.is_result_size and each.name in sizes.values:
                arguments[each.name] = sizes.values[each.name]
        results = dict(zip(kernel.results, as_tuple(framework.call(*map(arguments.get, self.parameters))), strict=True))
        return {self.outgoing[name]: results[name].reshape(primal.shape) for name, primal in primals.items()}
