"""The contract of one variant, for all sizes."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace

from ferrule._identities import CONSTANTS, OPTIONS, SOURCE, constants_key
from ferrule.check import units
from ferrule.check.expressions import Expression, joined, name, names_in, negation, number, spell, substitute
from ferrule.check.folder import Recording
from ferrule.check.inference.observations import Observations, group_variants, is_absent
from ferrule.check.inference.sizes import Layout, Sizes
from ferrule.check.launches import Array, Constant, Launch, Scalar
from ferrule.check.units import Unit, listed


def wrapped(keyword: str, conditions: list[str]) -> list[str]:
    """As few clauses as fit their lines."""
    clauses: list[str] = []
    for condition in dict.fromkeys(conditions):
        if clauses and len(clauses[-1]) + len(condition) < 110:
            clauses[-1] += f" && {condition}"
        else:
            clauses.append(f"{keyword} {condition}")
    return clauses


def without_ones(sizes: list[str]) -> str:
    while len(sizes) > 1 and sizes[-1] == "1":
        sizes = sizes[:-1]
    return listed(sizes)


@dataclass(frozen=True)
class Draft:
    seen: Observations
    sizes: Sizes
    members: tuple[int, ...]
    """The variant's launches, among those that were seen."""
    conditions: tuple[Expression, ...] = ()
    """What the kernel has turned out to need."""
    uses_guesses: bool = False
    is_only_for_its_key: bool = False
    """Of a tuned variant: the other launches take another."""

    @property
    def launches(self) -> list[Launch]:
        return [self.seen.launches[at] for at in self.members]

    @property
    def first(self) -> Launch:
        return self.seen.launches[self.members[0]]

    def values(self) -> list[dict[str, int]]:
        return [self.sizes.in_launch(at) for at in self.members]

    def final(self, expression: Expression) -> Expression:
        guesses = {name(each): guess for each, guess in self.sizes.guesses.items()} if self.uses_guesses else {}
        return substitute(expression, guesses)

    def spell(self, expression: Expression) -> str:
        return spell(self.final(expression), around=2)

    def constants(self) -> list[Constant]:
        return [each for each in self.first.constants if each.name not in self.seen.arrays]

    def types(self) -> dict[str, str]:
        """By parameter, in order."""
        passed = [each for each in self.first.arguments if each.name in self.seen.arrays or isinstance(each, Scalar)]
        return {
            each.name: (self.seen.example(each.name) if isinstance(each, Constant) else each).type for each in passed
        }

    def array_type(self, array: str, element: str) -> str:
        layout: Layout = self.sizes.layouts[array]
        extents = [self.spell(extent) for extent in layout.extents]
        extents[0] += "..." * (layout.merged > 1)
        strides = f" strides [{listed([*map(self.spell, layout.strides)])}]" if layout.strides else ""
        own = [each for at in self.members if isinstance(each := self.seen.arrays[array][at], Array)]
        is_aligned = all(each.is_aligned for each in own or [self.seen.example(array)])
        marks = " align 16" * is_aligned + " optional" * (None in self.seen.arrays[array])
        return f"{element}[{listed(extents)}]{strides}{marks}"

    def parameters(self, types: dict[str, str], access: dict[str, str]) -> list[str]:
        def declare(parameter: str, element: str) -> str:
            if parameter not in self.seen.arrays:
                return element
            return f"{access.get(parameter, '')} {self.array_type(parameter, element)}".lstrip()

        return [f"{parameter}: {declare(parameter, element)}" for parameter, element in types.items()]

    def derived(self) -> set[str]:
        """The scalars that a launch can take from an array."""
        sizes = [self.final(size) for each in self.sizes.layouts.values() for size in each.extents + each.strides]
        return {size[1] for size in sizes if size[0] == "name"} & self.seen.scalars.keys()

    def extent_constants(self) -> set[str]:
        sizes = [size for each in self.sizes.layouts.values() for size in each.extents + each.strides]
        return {size[1] for size in sizes if size[0] == "name"} & self.seen.constants.keys()

    def specialisation(self) -> list[Expression]:
        """What the JIT has compiled this variant for."""
        facts = []
        for each in self.first.scalars:
            if each.is_compiled_in:
                facts.append(("==", name(each.name), number(1)))
            elif each.is_multiple_of_16:
                facts.append(("==", ("%", name(each.name), number(16)), number(0)))
        return facts

    def selection(self) -> list[Expression]:
        """What makes a launch take this variant."""
        conditions = []
        for constant in (each for each in self.constants() if each.name in self.sizes.relations):
            formula = self.sizes.relations[constant.name]
            if constant.is_flag:
                conditions.append(formula if constant.value else negation(formula))
            elif formula[0] == "next_pow2":
                conditions.append(("<=", formula[1], name(constant.name)))
            else:
                conditions.append(("==", name(constant.name), formula))
        key = [each for each in self.first.tuning_key if each in self.seen.scalars]
        if self.is_only_for_its_key and key:
            rows = sorted({tuple(values[each] for each in key) for values in self.values()})
            tests = [
                joined("&&", (("==", name(each), number(at)) for each, at in zip(key, row, strict=True)))
                for row in rows
            ]
            conditions.append(joined("||", tests))
        return conditions + self.specialisation()

    def shape(self) -> list[str]:
        is_compiled = self.first.kernel.has_own_block
        own = [self.spell(size) for size in self.sizes.shape]
        return own[:3] + [str(size) for size in self.first.shape[3:]] if is_compiled else own

    def clauses(self, only_read: Collection[str] = ()) -> list[str]:
        """Those about the arguments. Arrays that are `only_read` may overlap in any way."""
        optional = [array for array, column in self.seen.arrays.items() if None in column]
        absent = {each.name for each in self.first.arguments if is_absent(each)}
        presence = [f"{'!' * (array in absent)}present({array})" for array in optional]
        selection = self.selection()
        # A size of an absent array is not known.
        unknown = {each for each in self.sizes.values if each not in self.values()[0]}
        needed = [
            each
            for each in [*self.sizes.requirements, *self.conditions]
            if each not in selection and not unknown.intersection(names_in(self.final(each)))
        ]
        aliases = dict.fromkeys(pair for launch in self.launches for pair in launch.aliases())
        return [
            *wrapped("when", [*presence, *map(self.spell, selection)]),
            *wrapped("requires", [*map(self.spell, needed)]),
            *(f"inplace {a}, {b}" for a, b in aliases if a not in only_read or b not in only_read),
        ]

    def unit(self, recording: Recording, kernel: str = "", number: int = 0) -> Unit:
        launch = self.first
        tuned = [(each.name, each.text) for each in launch.constants if each.is_tuned]
        identity = {
            SOURCE: launch.kernel.source,
            CONSTANTS: constants_key((each.name, each.text) for each in launch.constants),
            OPTIONS: json.dumps(" ".join(f"{key}={value}" for key, value in [*launch.code.options, *tuned]))[1:-1],
        }
        clauses = [f"const {each.name} = {each.text}" for each in self.constants()]
        clauses += [f'const {key} = "{value}"' for key, value in identity.items()]
        clauses += units.shape_clauses(launch, self.shape()) + self.clauses()
        parameters, ptx = self.parameters(self.types(), {}), recording.ptx(launch.code)
        return units.make_unit(
            ptx, launch, kernel or launch.kernel.name, parameters, clauses, launch.code.recipe, number
        )


def draft_variants(seen: Observations, sizes: Sizes) -> list[Draft]:
    drafts = [Draft(seen, sizes, tuple(each)) for each in group_variants(seen.launches)]

    # Of the configs that an autotuner has chosen for one variant, the commonest serves the sizes that were not tuned.
    def untuned(draft: Draft) -> tuple[object, ...]:
        constants = [each for each in draft.first.constants if not each.is_tuned]
        return *constants, *draft.types().values(), *draft.specialisation()

    commonest = {untuned(draft): draft for draft in sorted(drafts, key=lambda each: len(each.members))}
    return [
        replace(draft, is_only_for_its_key=draft.first.is_pruned or commonest[untuned(draft)] is not draft)
        for draft in drafts
    ]
