"""Turns the variants that have contracts into kernels: as files to edit, and as a module."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ferrule._errors import Error
from ferrule._files import replace_file
from ferrule._identities import digest
from ferrule.check import linker
from ferrule.check.checker import Result
from ferrule.check.folder import Recording
from ferrule.check.inference.drafts import Draft, without_ones
from ferrule.check.inference.observations import is_absent
from ferrule.check.inference.refinement import Refined
from ferrule.check.launches import Kernel, Place
from ferrule.check.units import declaration, listed

DEFAULT_OPTIONS = {"num_warps": "4", "num_stages": "3", "num_ctas": "1", "maxnreg": "none", "enable_fp_fusion": "true"}
STAMP = "# Written by ferrule check, which leaves this file alone once it has been edited. "


def fixed_constants(draft: Draft) -> dict[str, str]:
    """Those that change what the kernel computes, and that no argument tells."""
    told = {*draft.sizes.relations, *draft.extent_constants()}
    return {each.name: each.text for each in draft.constants() if not each.is_tuned and each.name not in told}


def can_share_name(a: Draft, b: Draft) -> bool:
    """A launch takes the first body that fits, so two that could both fit must compute the same."""

    def interface(draft: Draft) -> object:
        ranks = {array: len(layout.extents) for array, layout in draft.sizes.layouts.items()}
        return draft.first.kernel, list(draft.types()), ranks, draft.derived()

    def arrays(draft: Draft) -> object:
        absent = {each.name for each in draft.first.arguments if is_absent(each)}
        return [None if array in absent else draft.types()[array] for array in draft.sizes.layouts]

    def scalars(draft: Draft) -> object:
        return [each.value is None for each in draft.first.scalars]

    if (interface(a), scalars(a)) != (interface(b), scalars(b)):
        return False
    return arrays(a) != arrays(b) or (fixed_constants(a), a.sizes.shape) == (fixed_constants(b), b.sizes.shape)


def precedence(refined: Refined) -> tuple[object, ...]:
    """The special before the general, and small tiles before large ones."""
    draft = refined.draft
    aligned = sum(array.is_aligned for array in draft.first.arrays)
    tiles = [each.value or 0 for each in draft.constants() if each.name in draft.sizes.relations]
    return not draft.is_only_for_its_key, tiles, -len(draft.specialisation()) - aligned


def name_kernels(result: Result) -> dict[str, list[Refined]]:
    """The variant that was launched most keeps its kernel's name."""
    named: dict[str, list[Refined]] = {}
    for kernel, variants in result.variants.items():
        own: list[str] = []
        for refined in sorted(
            filter(None, (each.contract for each in variants)), key=lambda it: -len(it.draft.members)
        ):
            fitting = (name for name in own if all(can_share_name(refined.draft, it.draft) for it in named[name]))
            if (name := next(fitting, None)) is None:
                offers = itertools.chain([kernel.name], (f"{kernel.name}_{n}" for n in itertools.count(2)))
                others = {other.name for other in result.variants} - {kernel.name}
                own.append(name := next(each for each in offers if each not in named and each not in others))
            named.setdefault(name, []).append(refined)
    return {name: sorted(members, key=precedence) for name, members in named.items()}


@dataclass
class Row:
    """What a `for` clause can vary."""

    types: dict[str, str]
    constants: dict[str, str]
    options: dict[str, str]

    @staticmethod
    def of(draft: Draft) -> "Row":
        constants = {each.name: each.text for each in draft.constants()}
        options = {name: value for name, value in draft.first.code.options if name not in constants}
        return Row(draft.types(), constants, options)


def access_of(members: Sequence[Refined]) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for refined in members:
        present = {array.name for array in refined.draft.first.arrays}
        for parameter in refined.outcome.bodies[0]["parameters"]:
            found.setdefault(parameter["name"], set()).update(
                [parameter.get("access")] * (parameter["name"] in present)
            )
    return {name: modes.pop() if len(modes) == 1 else "mut" for name, modes in found.items() if modes}


def source_clauses(draft: Draft, access: dict[str, str]) -> list[str]:
    shape = draft.shape()
    clauses = [
        f'option {each.name}_descriptor = "{listed(each.block_shape)}"'
        for each in draft.first.arrays
        if each.block_shape
    ]
    if not draft.first.kernel.has_own_block:
        clauses += [f"block {without_ones(shape[3:6])}", *[f"shared {shape[6]}"] * (shape[6] != "0")]
    return [
        *clauses,
        *["cooperative"] * draft.first.code.is_cooperative,
        f"grid {without_ones(shape[:3])}",
        *draft.clauses([array for array, mode in access.items() if mode == "read"]),
    ]


def declare(name: str, members: Sequence[Refined], access: dict[str, str]) -> str:
    """One declaration for variants that differ only in types, constants and options."""
    draft, rows = members[0].draft, [Row.of(each.draft) for each in members]
    columns: dict[str, tuple[str, ...]] = {}
    taken = {*draft.sizes.values, *rows[0].types, *rows[0].constants}

    def column(values: Iterable[str], offers: Iterable[str], may_share: bool) -> str:
        own = tuple(values)
        same = [key for key, other in columns.items() if other == own and may_share]
        if len(set(own)) == 1 or same:
            return same[0] if same else own[0]
        key = next(each for each in offers if each not in taken and each not in columns)
        columns[key] = own
        return key

    def type_names() -> Iterable[str]:
        return itertools.chain("TUV", (f"T{n}" for n in itertools.count(2)))

    types = {key: column((row.types[key] for row in rows), type_names(), True) for key in rows[0].types}
    clauses = [f'from "{draft.first.kernel.name}"'] * (name != draft.first.kernel.name)
    for key, value in rows[0].constants.items():
        if len(own := {row.constants[key] for row in rows}) > 1:
            columns[key] = tuple(row.constants[key] for row in rows)
        clauses += [f"const {key} = {value}"] * (len(own) == 1)
    for key in rows[0].options:
        value = column((row.options[key] for row in rows), [key.upper(), f"{key.upper()}_"], False)
        clauses += [f"option {key} = {value}"] * (value != DEFAULT_OPTIONS.get(key))
    if columns:
        group = "({})".format if len(columns) > 1 else str
        table = [group(listed(row)) for row in dict.fromkeys(zip(*columns.values(), strict=True))]
        heading = f"for {group(listed(list(columns)))} in "
        clauses.insert(0, heading + (listed(table) if len(heading + listed(table)) < 116 else ",\n    ".join(table)))
    return declaration(name, draft.parameters(types, access), clauses + source_clauses(draft, access))


def show_path(path: str) -> str:
    """From the working folder, if it is in there."""
    return os.path.relpath(path) if path.startswith(os.path.join(os.getcwd(), "")) else path


def comment(text: str) -> str:
    return f"# {text if text.isprintable() else json.dumps(text)}\n"


def write_contracts(name: str, members: Sequence[Refined]) -> str:
    """For a link of the kernel's own source."""
    access = access_of(members)
    alike: dict[tuple[object, ...], list[Refined]] = {}
    for refined in members:
        draft = refined.draft
        skeleton = *draft.parameters(dict.fromkeys(draft.types(), ""), {}), *source_clauses(draft, access)
        alike.setdefault(
            (*skeleton, *Row.of(draft).constants, dict(draft.first.code.options).get("maxnreg") == "none"), []
        ).append(refined)
    sites: dict[Place, None] = dict.fromkeys(refined.draft.first.site for refined in members)
    text = comment(f"Launched from {listed([f'{os.path.basename(site.file)}:{site.line}' for site in sites])}.")
    for condition in dict.fromkeys(each.draft.spell(it) for each in members for it in each.conditions):
        text += comment(f"The kernel needs {condition}, which the launching code does not check.")
    return text + "".join(dict.fromkeys(declare(name, same, access) for same in alike.values()))


def is_edited(path: Path) -> bool:
    if not path.exists():
        return False
    first, _, rest = path.read_text(errors="replace").partition("\n")
    return first != STAMP + digest(rest)[:8]


def save(result: Result, folder: Path) -> list[str]:
    """A file for each module. Returns what there is to say about those that were not replaced."""
    modules: dict[str, tuple[Kernel, list[str]]] = {}
    for name, members in name_kernels(result).items():
        kernel = members[0].draft.first.kernel
        stem = Path(kernel.place.file).stem if kernel.module == "__main__" else kernel.module
        modules.setdefault(re.sub(r"[^\w.-]", "_", stem), (kernel, []))[1].append(write_contracts(name, members))
    folder.mkdir(parents=True, exist_ok=True)
    remarks = []
    for stem, (kernel, contracts) in modules.items():
        text = "\n".join([comment(f"The kernels of {show_path(kernel.place.file)}."), *contracts])
        path = folder / f"{stem}.contract"
        if is_edited(path):
            remarks.append(f"{path} has been edited, so the new contracts are in {path.name}.new")
            path = path.with_name(f"{path.name}.new")
        replace_file(path, f"{STAMP}{digest(text)[:8]}\n{text}".encode())
    return remarks


def has_host_variables(recording: Recording, draft: Draft) -> bool:
    """A module would have a copy of its own, which the program does not set."""
    variable = r"^(?:\.visible )?\.(?:global|const) (?!.*(?:\$str|__cudart_|__unnamed_))"
    ptx = recording.ptx(draft.first.code)
    return draft.first.kernel.language == "CUDA C++" and re.search(variable, ptx, re.MULTILINE) is not None


def link_module(recording: Recording, result: Result, path: Path) -> list[str]:
    """Returns what there is to say about the kernels that are left out."""
    drafts = [(name, each.draft) for name, members in name_kernels(result).items() for each in members]
    left_out = {name for name, draft in drafts if has_host_variables(recording, draft)}
    units = [draft.unit(recording, name, at) for at, (name, draft) in enumerate(drafts) if name not in left_out]
    architectures = sorted({unit.architecture for unit in units}, key=lambda each: (int(re.sub(r"\D", "", each)), each))
    if not units:
        raise Error(f"no kernel has a contract for all sizes, so {path} is not written")
    if len({each.rstrip("af") for each in architectures}) > 1:
        raise Error(f"the recording has code for {listed(architectures)}, but a module is made from that for one GPU")
    linker.link([replace(unit, architecture=architectures[-1]) for unit in units], path)
    return [f"'{name}' is not in the module, since it has variables that the host may set" for name in sorted(left_out)]
