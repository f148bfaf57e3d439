"""Records a launch in a language whose compiler keeps no PTX. The linker's own producer compiles the kernel once more,
in this process, under a contract that states only what the program's code was compiled for."""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ferrule._files import prefix
from ferrule._identities import code_parts, digest, spell_constant
from ferrule.check.expressions import Expression, evaluate, identifier, number, parse
from ferrule.check.inference.observations import leaf_value
from ferrule.check.launches import Argument, Array, Code, Constant, Hints, Kernel, Launch, Place, Scalar, size_of
from ferrule.check.recording.arrays import Arrays
from ferrule.check.recording.recorder import InexpressibleError, cpu_capability, recorder
from ferrule.check.recording.tracing import Given

Size = tuple[int | None, int]
"""Its value if the code has that built in, and a number that it is a multiple of."""
ANY: Size = (None, 1)


@dataclass(frozen=True)
class Layout:
    """What code was compiled for."""

    extents: tuple[Size, ...]
    strides: tuple[Size, ...] = ()
    """Empty if it is dense."""
    alignment: int = 1


@dataclass
class Call:
    """A watcher fills it in."""

    arguments: list[Argument] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    block: int | None = None
    shape: tuple[int, ...] = ()
    """As in `Launch.shape`, if the program gives it. Otherwise the producer knows how to compute it."""
    arrays: Arrays = field(default_factory=Arrays)
    version: object = None
    """Tells apart the codes that the program has compiled from one function, as when a global has changed."""

    def add_array(self, array: Array, value: object, layout: Layout | None = None) -> None:
        if layout and len(layout.extents) != len(array.shape):
            raise InexpressibleError(f"its code needs '{array.name}' to have rank {len(layout.extents)}")
        self.arguments.append(array)
        self.values[array.name] = value
        self.layouts[array.name] = layout or Layout((ANY,) * len(array.shape), (ANY,) * len(array.shape))

    def add_number(self, name: str, element: str, value: Any) -> None:
        whole = int(bool(value)) if element == "bool" else int(value) if element[0] in "iu" else None
        if whole is not None and element != "bool":
            # The launcher would wrap it, and a proof for a value that its type cannot have holds of anything.
            count = 1 << 8 * size_of(element)
            if not 0 <= whole + (count // 2 if element[0] == "i" else 0) < count:
                raise InexpressibleError(f"'{name}' is {whole}, which does not fit {element}")
        self.arguments.append(Scalar(identifier(name), element, whole))

    def add_constant(self, name: str, value: object) -> None:
        self.arguments.append(Constant(identifier(name), spell_constant(value)))
        self.constants[name] = value


def import_producer(name: str) -> Any:
    if (folder := str(prefix() / "lib/ferrule/python")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(f"ferrule_producer.{name}")


def make_contract(name: str, call: Call) -> Any:
    model = import_producer("model")

    def describe(argument: Array | Scalar) -> Any:
        kind, array = model.Type("scalar", size_of(argument.type), argument.type), None
        if layout := call.layouts.get(argument.name):
            sizes = list(layout.extents), list(layout.strides)
            alignment = max(layout.alignment, kind.size)
            array = model.Array(len(layout.extents), not layout.strides, True, *sizes, alignment, False, False)
        return model.Parameter(argument.name, kind, array, False, False, False)

    parameters = [describe(each) for each in call.arguments if not isinstance(each, Constant)]
    block = None if call.block is None else [call.block, 1, 1]
    void = model.Type("void", 0)
    return model.Contract(
        name, name, name, "", True, {}, parameters, void, call.constants, call.options, block, False, False
    )


def requirements_of(name: str, layout: Layout) -> Iterator[str]:
    for what, sizes in (("extent", layout.extents), ("stride", layout.strides)):
        for axis, (value, divisor) in enumerate(sizes):
            if (value, divisor) != ANY:
                yield f"{what}({name}, {axis}) " + (f"% {divisor} == 0" if value is None else f"== {value}")
    extents = [f"extent({name}, {axis})" for axis in range(len(layout.extents))]
    for axis, extent in enumerate([] if layout.strides else extents):
        yield f"{extent} <= 1 || stride({name}, {axis}) == {' * '.join(extents[axis + 1 :]) or 1}"
    if layout.alignment >= 16:
        yield f"aligned({name}, 16)"


def value_in(launch: Launch, formula: Expression | None) -> int | None:
    return None if formula is None else evaluate(formula, functools.partial(leaf_value, launch))


def is_met(requirement: str, launch: Launch) -> bool:
    """False for one that cannot be evaluated, too."""
    aligned = [f"aligned({array.name}, 16)" for array in launch.arrays if array.is_aligned]
    return requirement in aligned or any(value_in(launch, parse(part)) for part in requirement.split(" || "))


class Produced:
    """One kernel. `function` is what the producer takes, and `definition` the Python function behind that."""

    def __init__(self, producer: str, language: str, function: Any, definition: Any) -> None:
        self.producer = producer
        self.function = function
        code = inspect.unwrap(definition).__code__
        place = Place(os.path.abspath(code.co_filename), code.co_firstlineno)
        # A `__call__` method goes by its class's name.
        owner = definition.__qualname__.removesuffix(".__call__").rpartition(".")[2]
        name = owner if definition.__name__ == "__call__" else definition.__name__
        self.kernel = Kernel(identifier(name), definition.__module__, language, place, digest(*code_parts(code)))
        self.table = recorder.new_table()
        self.compiled: dict[object, tuple[Code, list[Expression | None]]] = {}

    def produce(self, contract: Any, target: Any, version: object) -> Any:
        """A language whose compiler reads the program's state must refuse here what is not that `version` any more."""
        (unit,) = import_producer(f"{self.producer}_producer").compile_function(self.function, contract, target)
        return unit

    def compile(self, call: Call) -> tuple[Code, list[Expression | None]]:
        """With the formulas of its launch's shape."""
        contract = make_contract(self.kernel.name, call)
        if (key := (repr(contract), call.version)) not in self.compiled:
            capability = cpu_capability()
            target = import_producer("model").Target(capability, "a" * (capability == 90), 0, 0, "", "")
            # A watcher would take the producer's work for the program's.
            with recorder.tuning():
                unit = self.produce(contract, target, call.version)
            required = [each for name, layout in call.layouts.items() for each in requirements_of(name, layout)]
            options = tuple((name, f'"{value}"') for name, value in call.options.items())
            steps = (unit.recipes[unit.name],)
            code = Code(
                recorder.add_ptx(unit.ptx),
                unit.name,
                target.name,
                steps,
                options,
                requirements=(*required, *unit.requirements),
            )
            sizes = [*[*unit.grid, "1", "1", "1"][:3], *[*unit.block, "1", "1", "1"][:3], str(unit.shared or 0)]
            self.compiled[key] = code, [parse(size) for size in sizes]
        return self.compiled[key]

    def describe(self, call: Call, site: Place) -> tuple[Launch, Given]:
        code, formulas = self.compile(call)
        fixed = {
            name: [None if value is None else number(value) for value, _ in each.extents]
            for name, each in call.layouts.items()
        }
        hints = Hints(
            extents={name: extents for name, extents in fixed.items() if any(extents)},
            shape=[] if call.shape else formulas,
        )
        launch = Launch(self.kernel, code, tuple(call.arguments), call.shape, site, hints=hints)
        # The proofs assume them, and would hold of anything if the launch contradicted one.
        for requirement in code.requirements:
            if not is_met(requirement, launch):
                raise InexpressibleError(f"its code needs {requirement}, which these arguments are not known to meet")
        sizes = [value_in(launch, each) for each in formulas]
        shape = call.shape or tuple(size for size in sizes if isinstance(size, int))
        if len(shape) != len(formulas):
            raise InexpressibleError("its grid has a formula that cannot be recorded")
        return replace(launch, shape=shape), Given(call.values)

    def note(self, gather: Callable[[Call], None]) -> None:
        """Nothing that fails in `gather` stops the program."""
        call, failure = Call(), None
        try:
            gather(call)
        except Exception as error:
            failure = error

        def describe(site: Place) -> tuple[Launch, Given]:
            if failure is not None:
                raise failure
            return self.describe(call, site)

        facts = call.version, call.shape, call.block, *call.arguments, *call.layouts.values()
        key = repr(failure) if failure else facts
        if key not in self.table:
            recorder.note(self.table, key, lambda: self.kernel, describe)
