"""Recorded PTX with a contract, ready for the linker."""

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ferrule.check.folder import Recording
from ferrule.check.launches import Array, Launch, size_of

GRID = ("grid$x", "grid$y", "grid$z")
"""The parameters that give the grid, in a contract for any launch. No Python parameter has such a name."""


class OffsetError(Exception):
    """A kernel cannot be given an allocation in place of a view."""


@dataclass(frozen=True)
class Unit:
    ptx: str
    contract: str
    architecture: str


def heading_of(ptx: str, entry: str) -> re.Match[str]:
    found = re.search(rf"\.entry\s+{re.escape(entry)}\s*\(([^)]*)\)", ptx)
    if found is None:
        raise ValueError(f"its PTX has no kernel '{entry}'")
    return found


def parameter_list(ptx: str, entry: str) -> str:
    return heading_of(ptx, entry)[1]


def count_parameters(ptx: str, entry: str) -> int:
    return parameter_list(ptx, entry).count(".param")


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def declaration(name: str, parameters: Sequence[str], clauses: Sequence[str]) -> str:
    lines = [f"kernel {name}("]
    for at, parameter in enumerate(parameters):
        text = parameter + (")" if at + 1 == len(parameters) else ",")
        if len(lines[-1]) + len(text) >= 120:
            lines.append("   ")
        lines[-1] += text if lines[-1].endswith("(") else f" {text}"
    lines[-1] += "" if parameters else ")"
    return "".join(f"{line}\n" for line in [*lines, *(f"  {clause}" for clause in clauses)])


def make_unit(
    ptx: str,
    launch: Launch,
    name: str,
    parameters: Sequence[str],
    clauses: Sequence[str],
    recipe: Sequence[str],
    number: int = 0,
) -> Unit:
    """The units of one module need different numbers."""
    code, kernel = launch.code, launch.kernel
    entry = f"{name}__{number}"
    ptx = re.sub(rf"(\.entry\s+){re.escape(code.entry)}(?![\w$])", rf"\g<1>{entry}", ptx)
    ptx = re.sub(r"^\.(?:visible|common)\s+(?=\.(?:func|global|const)\b)", "", ptx, flags=re.MULTILINE)
    location = {"file": kernel.place.file, "line": kernel.place.line, "column": 0}
    note = {"format": 1, "name": entry, "language": kernel.language, "location": location}
    own = [f'from "{entry}"', *["cooperative"] * code.is_cooperative, *[f"cluster {code.cluster}"] * (code.cluster > 1)]
    own += [f"requires {condition}" for condition in code.requirements]
    contract = declaration(name, parameters, [*own, *clauses, f"recipe {listed(recipe)}"])
    return Unit(f"{ptx}\n// ferrule.symbol: {json.dumps(note)}\n", contract, code.architecture)


def shape_clauses(launch: Launch, sizes: Sequence[object]) -> list[str]:
    """Triton's grid counts clusters."""
    first = f"({sizes[0]}) * {launch.code.cluster}" if launch.code.cluster > 1 else sizes[0]
    return [f"grid {listed([first, *sizes[1:3]])}", f"block {listed(sizes[3:6])}", f"shared {sizes[6]}"]


def view_type(array: Array) -> str:
    layout = "" if array.is_dense() else f" strides [{listed(array.strides)}]"
    return f"{array.type}[{listed(array.shape)}]{layout}{' align 16' * array.is_aligned}"


def scalar_parameters(launch: Launch) -> list[str]:
    return [f"{each.name}: {each.type}" for each in launch.scalars if not each.is_compiled_in]


def pins(launch: Launch) -> list[str]:
    passed = [each for each in launch.scalars if each.value is not None and not each.is_compiled_in]
    return [f"requires {each.name} == {each.value}" for each in passed]


def in_views(recording: Recording, launch: Launch) -> Unit:
    """A contract for this launch alone."""
    parameters = [f"{array.name}: {view_type(array)}" for array in launch.arrays] + scalar_parameters(launch)
    clauses = [*shape_clauses(launch, launch.shape), *pins(launch), *(f"inplace {a}, {b}" for a, b in launch.aliases())]
    return make_unit(recording.ptx(launch.code), launch, launch.kernel.name, parameters, clauses, launch.code.recipe)


def storages_of(launch: Launch) -> list[list[Array]]:
    """The views of each allocation. The hardware keeps a descriptor's accesses in its view."""
    views = sorted((array for array in launch.arrays if not array.block_shape), key=lambda array: array.storage)
    return [list(same) for _, same in itertools.groupby(views, lambda array: array.storage)]


def with_offsets(ptx: str, launch: Launch, shifted: Sequence[Array]) -> str:
    """The kernel takes each of these arrays as its allocation, and its offset in a new parameter."""
    heading = heading_of(ptx, launch.code.entry)
    names = re.findall(r"([\w$]+)(?:\[\d+\])?\s*,", f"{heading[1]},")
    body, added = ptx[heading.end(1) :], ""
    for array in shifted:
        own, offset = names[launch.code.recipe.index(array.name)], f"ferrule_offset_{len(added)}"
        added += f", .param .u64 {offset}"
        addition = rf"\g<0> {{ .reg .b64 %offset; ld.param.u64 %offset, [{offset}]; add.s64 \1, \1, %offset; }}"
        uses = len(re.findall(rf"(?<![\w$]){re.escape(own)}(?![\w$])", body))
        body, count = re.subn(rf"ld\.param[\w.:]*\.[bus]64\s+(%\w+),\s*\[{re.escape(own)}\];", addition, body)
        if count != uses:
            raise OffsetError(f"its PTX does not just load the address of '{array.name}'")
    return ptx[: heading.end(1)] + added + body


def over_storages(recording: Recording, launch: Launch, parameters: list[str], clauses: list[str]) -> Unit:
    """The `parameters` name each allocation after its first view."""
    views = [(view, same[0].name) for same in storages_of(launch) for view in same]
    shifted = [view for view, _ in views if view.offset]
    recipe = list(launch.code.recipe)
    for view, owner in views:
        sizes = {"extent": view.shape, "stride": view.strides}
        pattern = re.compile(rf"\b(extent|stride)\({re.escape(view.name)}, (\d+)\)")
        for at, step in enumerate(launch.code.recipe):
            for kind, axis in pattern.findall(step):
                recipe[at] = recipe[at].replace(f"{kind}({view.name}, {axis})", str(sizes[kind][int(axis)]))
            recipe[at] = owner if step == view.name else recipe[at]
    offsets = [f"{view.name}$offset" for view in shifted]
    parameters = [*parameters, *scalar_parameters(launch), *(f"{offset}: i64" for offset in offsets)]
    ptx = with_offsets(recording.ptx(launch.code), launch, shifted)
    return make_unit(ptx, launch, launch.kernel.name, parameters, clauses, recipe + offsets)


def in_storages(recording: Recording, launch: Launch) -> Unit | None:
    """A contract for this launch alone, which lets it use all of each allocation. Only a kernel that takes each array's
    address as a parameter can have one."""
    if not all(array.name in launch.code.recipe or array.block_shape for array in launch.arrays):
        return None
    parameters = [f"{array.name}: {view_type(array)}" for array in launch.arrays if array.block_shape]
    clauses = shape_clauses(launch, launch.shape) + pins(launch)
    for first, *others in storages_of(launch):
        parameters.append(f"{first.name}: {first.type}[{first.storage_bytes // size_of(first.type)}] align 16")
        clauses += [f"requires {view.name}$offset == {view.offset}" for view in [first, *others] if view.offset]
    try:
        return over_storages(recording, launch, parameters, clauses)
    except OffsetError:
        return None


def for_any_launch(recording: Recording, launch: Launch) -> Unit:
    """For the CPU device. It admits all launches of this code whose arrays share their allocations in the same way."""
    parameters = [f"{first.name}: i{8 * size_of(first.type)}[?]" for first, *_ in storages_of(launch)]
    for array in (each for each in launch.arrays if each.block_shape):
        unknown = listed("?" * len(array.shape))
        parameters.append(f"{array.name}: {array.type}[{unknown}] strides [{unknown}]")
    clauses = shape_clauses(launch, [*GRID, *launch.shape[3:]])
    clauses += [f'trust {subject} "it only runs"' for subject in ("barriers", "races", "initialisation")]
    return over_storages(recording, launch, [*parameters, *(f"{size}: i32" for size in GRID)], clauses)
