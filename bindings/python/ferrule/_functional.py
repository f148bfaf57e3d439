"""A kernel as a pure function, which returns the arrays that it writes. This much is the same for every framework."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ferrule._arrays import SCALARS
from ferrule._errors import ContractError
from ferrule._module import Kernel, python_name
from ferrule._shapes import Extremes, Layout, Size, Sizes, leading_axes, names_in

if TYPE_CHECKING:
    from ferrule._native import _Array, _Body

DTYPES = {element: dtype for dtype, element in SCALARS.items()}


@dataclass(frozen=True)
class Input:
    name: str
    """The contract's."""
    element: str
    is_array: bool = False
    is_optional: bool = False
    is_result_size: bool = False
    """Only a result's shape has it, so the launch derives it from that."""


@dataclass(frozen=True)
class Plan:
    layouts: dict[str, Layout]
    """Of the results, and of each input array if it has to be copied."""
    sizes: dict[str, Size]


def list_inputs(kernel: Kernel, keeps_written: bool) -> list[Input]:
    """The parameters that a launch is given. Without `keeps_written`, not the arrays that it only stores to."""
    inputs = []
    bodies = kernel._bodies()
    for parameter in kernel._parameters():
        name, element = parameter["name"], parameter["element"]
        if parameter["is_derived"]:
            continue
        if not parameter["is_array"] and element not in DTYPES:
            raise ContractError(
                f"cannot make an operator of {kernel.__name__!r}: {python_name(name)!r} is {parameter['text']}, "
                "and an operator takes only tensors and numbers"
            )
        if keeps_written or not parameter["is_array"] or any(arrays[name]["access"] != "write" for arrays, _ in bodies):
            inputs.append(Input(name, element, parameter["is_array"], parameter["is_optional"]))
    return inputs


def holds(array: "_Array", dtype: str) -> bool:
    return array["element"] in (None, SCALARS.get(dtype))


class Functional:
    """It comes from `Kernel.functional`."""

    def __init__(
        self,
        kernel: Kernel,
        backward: "Kernel | Functional | Callable[..., Any] | None",
        like: Mapping[str, str],
        zeroed: bool,
        detached: Collection[str],
    ) -> None:
        self.kernel = kernel
        self.backward = backward.functional() if isinstance(backward, Kernel) else backward
        self.zeroed = zeroed
        self.bodies = kernel._bodies()
        self.inputs = list_inputs(kernel, keeps_written=False)
        self.results = [parameter["name"] for parameter in kernel._parameters() if parameter["is_written"]]
        if not self.results:
            raise self.refusal("it writes no array")
        self.detached = {detached} if isinstance(detached, str) else set(detached)
        for name in self.detached.difference(self.results):
            raise self.refusal(f"'detached' names {name!r}, but its results are {self.results}")
        self.fresh = [name for name in self.results if all(name != each.name for each in self.inputs)]
        """The results that are no copy of an input."""
        self.like = dict(like)
        for result, model in self.like.items():
            if result not in self.fresh:
                raise self.refusal(f"'like' names {result!r}, but its 'write' arrays are {self.fresh}")
            if not any(each.name == model and each.is_array and not each.is_optional for each in self.inputs):
                raise self.refusal(f"{result!r} cannot be like {model!r}, which is no array that it is always given")
        self.inputs += [Input(name, "i64", is_result_size=True) for name in self._find_result_sizes()]
        self.has_choices = self._results_depend_on_body()
        self.shape_names = {
            name
            for arrays, conditions in self.bodies
            for array in arrays.values()
            for expression in (*array["extents"], *array["strides"], *conditions * self.has_choices)
            for name in names_in(expression)
        }
        """What a plan may depend on, besides the arrays' types and shapes."""

    def torch_op(self, name: str) -> Any:
        """Registers it as the PyTorch operator "namespace::name"."""
        from ferrule._torch_functional import register

        return register(self, name)

    def jax_function(self) -> Callable[..., Any]:
        """A function on JAX's arrays, which `jax.jit` compiles to a custom call."""
        from ferrule._jax import make_function

        return make_function(self)

    @property
    def signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(python_name(each.name), kind) for each in self.inputs])

    def __repr__(self) -> str:
        return f"<ferrule.Functional {self.kernel.__name__}{self.signature} -> {', '.join(self.results)}>"

    def refusal(self, cause: str) -> ContractError:
        return ContractError(f"cannot call {self.kernel.__name__!r} as a function: {cause}")

    def plan(self, given: Mapping[str, Any], extremes: Extremes) -> Plan:
        """`given` has a Layout, a number or None for each input. Strides play no part, so that a compiler may change
        them: the results are laid out as if each input had the densest strides that the contract allows."""
        try:
            sizes = self._choose_body(given, extremes)
            layouts = {name: given[name] for name in sizes.arrays if given.get(name) is not None}
            layouts |= {name: self._lay_out(name, given, sizes) for name in self.fresh}
            layouts = {
                name: Layout(each.dtype, each.shape, sizes.choose_strides(name, each.shape))
                for name, each in layouts.items()
            }
        except ZeroDivisionError:
            raise self.refusal("its contract divides by zero") from None
        for name in self.results:
            if name not in layouts:
                raise self.refusal(f"it returns {name!r}, which therefore cannot be None")
        return Plan(layouts, sizes.values)

    def _find_result_sizes(self) -> list[str]:
        told = [each.name for each in self.inputs if each.is_array and not each.is_optional] + list(self.like)
        numbers = {each.name for each in self.inputs}
        untold: dict[str, None] = {}
        for arrays, _ in self.bodies:
            known = numbers.union(
                extent for name in told for extent in arrays[name]["extents"] if isinstance(extent, str)
            )
            for name in self.fresh:
                if None in arrays[name]["extents"] and name not in self.like:
                    raise self.refusal(f"the contract does not say how large {name!r} is; pass like={{{name!r}: ...}}")
                untold |= {
                    each: None for each in arrays[name]["extents"] if isinstance(each, str) and each not in known
                }
        return list(untold)

    def _results_depend_on_body(self) -> bool:
        """Whether a result's shape or type depends on the body, other than through the types of the inputs."""
        results: dict[object, object] = {}
        for arrays, _ in self.bodies:
            types = tuple(array["element"] for name, array in arrays.items() if name not in self.fresh)
            own = [(arrays[name]["element"], arrays[name]["extents"], arrays[name]["strides"]) for name in self.results]
            if results.setdefault(types, own) != own:
                return True
        return False

    def _keep_bodies_for(self, name: str, given: Layout, bodies: list["_Body"]) -> list["_Body"]:
        typed = [body for body in bodies if holds(body[0][name], given.dtype)]
        if not typed:
            elements = " or ".join(dict.fromkeys(str(arrays[name]["element"]) for arrays, _ in bodies))
            raise self.refusal(f"{name!r} must hold {elements}, but holds {SCALARS.get(given.dtype, given.dtype)}")
        if ranked := [body for body in typed if leading_axes(body[0][name], len(given.shape)) is not None]:
            return ranked
        array = typed[0][0][name]
        rank = f"at least {len(array['extents']) - 1}" if array["flattens"] else len(array["extents"])
        raise self.refusal(f"{name!r} must have rank {rank}, but has shape {list(given.shape)}")

    def _choose_body(self, given: Mapping[str, Any], extremes: Extremes) -> Sizes:
        """The launch chooses again, among the bodies that take the results of this one."""
        shapes = {name: value.shape for name, value in given.items() if isinstance(value, Layout)}
        bodies = self.bodies
        for name in shapes:
            bodies = self._keep_bodies_for(name, given[name], bodies)
        numbers = {name: value for name, value in given.items() if value is not None and name not in shapes}
        shapes |= {result: shapes[model] for result, model in self.like.items()}
        for arrays, conditions in bodies:
            sizes = Sizes(arrays, numbers, extremes)
            sizes.absent = {name for name, value in given.items() if value is None}
            for name, shape in shapes.items():
                sizes.bind(name, shape)
            # To test a condition on a symbol is to specialise the program for it, so that is done only if it matters.
            if not self.has_choices or sizes.may_fit(conditions):
                break
        return sizes

    def _lay_out(self, name: str, given: Mapping[str, Any], sizes: Sizes) -> Layout:
        element, model = sizes.arrays[name]["element"], given.get(self.like.get(name, ""))
        shape = model.shape if model is not None else sizes.find_shape(name)
        if any(extent is None for extent in shape):
            raise self.refusal(f"its arguments do not tell the shape of {name!r}")
        if any(isinstance(extent, int) and extent < 0 for extent in shape):
            raise self.refusal(f"{name!r} cannot have the shape {list(shape)}")
        sizes.bind(name, shape)
        if element is not None:
            return Layout(DTYPES[element], shape)
        if model is None:
            raise self.refusal(f"{name!r} holds structs, so its type has to come from like={{{name!r}: ...}}")
        return Layout(model.dtype, shape)
