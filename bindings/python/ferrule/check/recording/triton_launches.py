"""Watches the launcher of each kernel that Triton has compiled. Its JIT, Gluon's, Inductor and Helion all call that."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from triton.compiler import CompiledKernel
from triton.runtime import Autotuner, Heuristics

from ferrule._identities import TRITON_OPTIONS, digest, spell_constant, triton_source, triton_type
from ferrule._triton_ptx import with_true_lines
from ferrule.check.expressions import identifier
from ferrule.check.launches import INDUCTOR, Argument, Array, Code, Constant, Kernel, Launch, Place, Scalar, size_of
from ferrule.check.recording import without_gpu
from ferrule.check.recording.arrays import Arrays, placement
from ferrule.check.recording.recorder import InexpressibleError, frames, recorder
from ferrule.check.recording.tracing import Given
from ferrule.check.units import count_parameters

FIXED_ARGUMENTS = "x, y, z, stream, function, packed, described, on_entry, on_exit"
"""What a launcher gets before the kernel's own."""


def with_own_file(ptx: str, file: str) -> str:
    """Triton's cache may have the code from another copy of the source, whose path it then names."""
    return re.sub(r'(\.file\s+1 )"[^"\n]*"', lambda found: f'{found[1]}"{file}"', ptx) if is_plain(file) else ptx


def is_plain(file: str) -> bool:
    return file.isprintable() and not {*file} & {*'"\\'}


def flatten(name: str, path: tuple[int, ...], kind: Any, value: Any) -> Iterator[tuple[str, tuple[int, ...], str, Any]]:
    """The elements of a tuple are parameters of their own."""
    if not isinstance(kind, tuple):
        yield identifier(name), path, kind, value
        return
    for index, (part, element) in enumerate(zip(kind, value, strict=True)):
        yield from flatten(f"{name}_{index}", (*path, index), part, element)


def descriptor_steps(array: Array, layout: dict[str, Any] | None, flags: int) -> list[str]:
    """Triton says how it wants the descriptor, or nothing if the GPU has no TMA."""
    name, axes = array.name, range(len(array.shape))
    strides = [f"i64(stride({name}, {axis}))" for axis in axes]
    if layout is None:
        first = [name, *(f"i64(extent({name}, {axis}))" for axis in axes), *strides, *["u8(0)"] * flags]
    elif layout["fp4_padded"] or layout.get("is_im2col"):
        raise InexpressibleError(f"'{name}' is a kind of tensor descriptor that cannot be recorded")
    else:
        swizzle = (0, 32, 64, 128)[layout["swizzle"]]
        first = [f"descriptor({name}, {swizzle}, {', '.join(map(str, layout['block_size']))})"]
    return [*first, *(f"i32(extent({name}, {axis}))" for axis in axes), *strides]


class Watched:
    """One compiled kernel."""

    def __init__(self, compiled: Any) -> None:
        self.compiled = compiled
        self.source = compiled.src
        self.table = recorder.new_table()
        self.code: Code | None = None
        function = self.source.fn
        self.signature = {name: self.source.signature.get(name, "constexpr") for name in function.arg_names}

    @functools.cached_property
    def kernel(self) -> Kernel:
        function = self.source.fn
        language = "Gluon" if function.is_gluon() else "Triton"
        # Inductor compiles in other processes, and sends a kernel back without its Python function.
        if function.fn is None:
            ptx = self.compiled.asm["ptx"]
            file, line = (re.search(pattern, ptx) for pattern in (r'\.file\s+1 "(.*)"', r"\.loc\s+1 (\d+)"))
            place = Place(file[1] if file else "", int(line[1]) if line else 0)
            return Kernel(identifier(self.compiled.name), INDUCTOR, language, place, digest(place))
        code, module = function.fn.__code__, function.fn.__module__
        place = Place(os.path.abspath(code.co_filename), code.co_firstlineno)
        module = INDUCTOR if module.startswith(INDUCTOR) else module
        return Kernel(identifier(function.fn.__name__), module, language, place, triton_source(function))

    def describe_argument(self, arrays: Arrays, name: str, path: tuple[int, ...], kind: str, value: Any) -> Argument:
        is_specialised = ["tt.divisibility", 16] in map(list, self.source.attrs.get(path, ()))
        if kind == "constexpr":
            value = self.source.constants.get(path, value)
            if type(value) is int and value == 1 and not self.source.fn.params[path[0]].is_constexpr:
                return Scalar(name, "i32", 1, is_compiled_in=True)
            return Constant(name, spell_constant(value))
        if kind.startswith("*"):
            # `triton.reinterpret` wraps a tensor.
            tensor = value.base if type(value).__name__ == "TensorWrapper" else value
            return replace(arrays.of_tensor(name, triton_type(kind), tensor), is_aligned=is_specialised)
        if descriptor := re.match(r"tensordesc<(\w+)", kind):
            if getattr(value, "padding", "zero") != "zero" or getattr(value, "round_f32_to_tf32", False):
                raise InexpressibleError(f"'{name}' is a kind of tensor descriptor that cannot be recorded")
            shape, strides, block = (tuple(map(int, each)) for each in (value.shape, value.strides, value.block_shape))
            base = arrays.of_tensor(name, triton_type(descriptor[1]), value.base)
            return replace(base, shape=shape, strides=strides, block_shape=block)
        is_float = kind.startswith(("fp", "bf"))
        return Scalar(name, triton_type(kind), None if is_float else int(value), is_specialised)

    def describe_code(self, arguments: Sequence[Argument]) -> Code:
        metadata = self.compiled.metadata
        ptx = with_own_file(with_true_lines(self.compiled.asm["ptx"]), self.kernel.place.file)
        sizes = [getattr(metadata, name, 0) or 0 for name in ("global_scratch_size", "profile_scratch_size")]
        # Releases differ in how many flags come with a descriptor.
        for flags in range(1, 4):
            layouts = iter(getattr(metadata, "tensordesc_meta", None) or ())
            steps = []
            for each in arguments:
                if isinstance(each, Array) and each.block_shape:
                    steps += descriptor_steps(each, next(layouts, None), flags)
                elif isinstance(each, Array) or (isinstance(each, Scalar) and not each.is_compiled_in):
                    steps.append(each.name)
            steps += [f"scratch({size})" if size else "ptr(0)" for size in sizes]
            if len(steps) == count_parameters(ptx, metadata.name):
                break
        else:
            raise InexpressibleError("this release of Triton passes parameters in a way that Ferrule does not know")
        options = tuple((name, spell_constant(getattr(metadata, name))) for name in TRITON_OPTIONS)
        target = re.search(r"^\.target\s+(\w+)", ptx, re.MULTILINE)
        assert target is not None
        cluster, is_cooperative = metadata.num_ctas, bool(metadata.launch_cooperative_grid)
        return Code(recorder.add_ptx(ptx), metadata.name, target[1], tuple(steps), options, cluster, is_cooperative)

    def describe(self, grid: Sequence[int], given: Sequence[Any], site: Place) -> tuple[Launch, Given]:
        flat = [
            part
            for index, ((name, kind), value) in enumerate(zip(self.signature.items(), given, strict=True))
            for part in flatten(name, (index,), kind, value)
        ]
        arrays = Arrays()
        arguments = [self.describe_argument(arrays, *part) for part in flat]
        self.code = self.code or self.describe_code(arguments)
        layers = [frame.f_locals.get("self") for frame in frames() if frame.f_code.co_name == "run"]
        tuner = next((each for each in layers if isinstance(each, Autotuner)), None)
        tuned = {name for config in tuner.configs for name in config.kwargs} if tuner else set()
        arguments = [replace(a, is_tuned=True) if isinstance(a, Constant) and a.name in tuned else a for a in arguments]
        metadata = self.compiled.metadata
        shape = (*map(int, grid), 32 * metadata.num_warps, 1, 1, metadata.shared)
        key, is_pruned = (tuple(tuner.keys), tuner.early_config_prune is not None) if tuner else ((), False)
        launch = Launch(self.kernel, self.code, tuple(arguments), shape, site, key, is_pruned)
        rules = {name: rule for each in layers if isinstance(each, Heuristics) for name, rule in each.values.items()}
        return launch, Given({name: value for name, _, _, value in flat}, rules)

    def note(self, key: object, grid: Sequence[int], given: Sequence[Any]) -> None:
        if all(grid):
            recorder.note(self.table, key, lambda: self.kernel, functools.partial(self.describe, grid, given))

    def write_key(self) -> str:
        """An expression of the arguments a0, a1, ... that tells distinct launches apart."""
        parts = ["x", "y", "z"]
        views: list[str] = []

        def add_view(kind: str, address: str, shape: str, strides: str) -> None:
            number, size = len(views), size_of(triton_type(kind))
            parts.extend([f"(shape{number} := {shape})", f"(strides{number} := {strides})"])
            views.append(f"({address}, shape{number}, strides{number}, {size}, {size})")

        def add(value: str, kind: Any) -> None:
            if isinstance(kind, tuple):
                for index, part in enumerate(kind):
                    add(f"{value}[{index}]", part)
            elif kind.startswith("*"):
                add_view(kind, f"{value}.data_ptr()", f"{value}.shape", f"{value}.stride()")
            elif descriptor := re.match(r"tensordesc<(\w+)", kind):
                add_view(descriptor[1], f"{value}.base.data_ptr()", f"(*{value}.shape,)", f"(*{value}.strides,)")
            elif kind.startswith(("i", "u")):
                parts.append(value)

        for index, kind in enumerate(self.signature.values()):
            add(f"a{index}", kind)
        return f"({', '.join(parts)}, placement({', '.join(views)}))"

    def wrap(self, launcher: Callable[..., Any]) -> Callable[..., Any]:
        """A launch that has been seen costs one lookup, in a function that is written for these parameters."""
        names = "".join(f"a{index}, " for index in range(len(self.signature)))
        text = f"""def launch({FIXED_ARGUMENTS}, {names}):
            try:
                key = {self.write_key()}
            except (AttributeError, TypeError):
                key = None
            if key not in table:
                note(key, (x, y, z), ({names}))
            return launcher({FIXED_ARGUMENTS}, {names})"""
        scope: dict[str, Any] = {"__name__": __name__, "table": self.table, "note": self.note, "launcher": launcher}
        scope["placement"] = placement
        exec(text, scope)
        return scope["launch"]  # type: ignore[no-any-return]

    def on_cpu(self) -> Callable[..., Any]:
        def launch(*given: Any) -> None:
            grid, arguments = given[:3], given[len(FIXED_ARGUMENTS.split()) :]
            if all(grid):
                without_gpu.run(*self.describe(grid, arguments, Place("", 0)))

        return launch


def watch() -> None:
    own_launcher = CompiledKernel.run.fget
    own_trial = Autotuner._bench

    def launcher(compiled: Any) -> Any:
        if "ferrule_launcher" not in vars(compiled):
            # A kernel that was compiled from IR has no names for its parameters.
            if not hasattr(compiled.src, "fn"):
                return own_launcher(compiled)
            watched = Watched(compiled)
            compiled.ferrule_launcher = watched.wrap(
                watched.on_cpu() if without_gpu.is_active() else own_launcher(compiled)
            )
        return compiled.ferrule_launcher

    def trial(*arguments: Any, **keywords: Any) -> Any:
        with recorder.tuning():
            return own_trial(*arguments, **keywords)

    CompiledKernel.run = property(launcher)
    Autotuner._bench = trial
    without_gpu.stand_by()
