"""Watches the launches of CuPy's raw kernels."""

import functools
import json
import linecache
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from ferrule import _cupy_kernels
from ferrule._cupy_kernels import RawSource
from ferrule.check.expressions import identifier
from ferrule.check.launches import Argument, Code, Kernel, Launch, Place, Scalar
from ferrule.check.recording.arrays import Arrays, numpy_type, placement
from ferrule.check.recording.recorder import InexpressibleError, launching_frame, place_of, recorder
from ferrule.check.recording.tracing import Given
from ferrule.check.units import parameter_list


def start_of(code: str) -> Place | None:
    """Where the launching file has this string, if it does."""
    file = place_of(launching_frame()).file
    before, found, _ = "".join(linecache.getlines(file)).partition(code) if code else ("", "", "")
    return Place(file, before.count("\n") + 1) if found else None


def compile_with_lines(source: RawSource, start: Place) -> tuple[str, str]:
    """CuPy keeps only machine code, so NVRTC is asked again. Returns the PTX, and the kernel's name in it."""
    compiler = cupy.cuda.compiler
    # It has the headers that CuPy would give the source.
    flags = cupy._core.core.assemble_cupy_compiler_options(source.options)
    architecture = f"-arch=compute_{cupy.cuda.Device().compute_capability}"
    code = f"#line {start.line} {json.dumps(start.file, ensure_ascii=False)}\n{source.code}"
    is_template = not source.name.isidentifier()
    program = compiler._NVRTCProgram(code, "kernel.cu", name_expressions=[source.name] * is_template, method="ptx")
    ptx, names = program.compile((*flags, "-ftz=true", "-lineinfo", architecture))
    text = (ptx.decode() if isinstance(ptx, bytes) else ptx).rstrip("\0")
    if is_template:
        return text, names[source.name]
    entries = re.findall(r"\.entry\s+([\w$]+)", text)
    mangled = (entry for entry in entries if entry.startswith(f"_Z{len(source.name)}{source.name}"))
    return text, source.name if source.name in entries else next(mangled, source.name)


class Watched:
    def __init__(self, source: RawSource) -> None:
        self.source = source
        self.table = recorder.new_table()
        name = identifier(source.plain_name())
        self.start = start_of(source.code) or Place(f"{name}.cu", 1)
        line = self.start.line + source.code.partition(source.plain_name())[0].count("\n")
        module = Path(self.start.file).stem
        self.kernel = Kernel(name, module, "CUDA C++", Place(self.start.file, line), source.identity())

    @functools.cached_property
    def compiled(self) -> tuple[str, str]:
        if not self.source.code:
            raise InexpressibleError("a kernel that was loaded from a file cannot be recorded")
        return compile_with_lines(self.source, self.start)

    def describe(self, shape: tuple[int, ...], given: Sequence[Any], site: Place) -> tuple[Launch, Given]:
        ptx, entry = self.compiled
        widths = re.findall(r"\.[busf](\d+)\s[^,]*", parameter_list(ptx, entry))
        if len(widths) != len(given):
            raise InexpressibleError(f"it takes {len(widths)} arguments, but is given {len(given)}")
        names = [identifier(name) for name in self.source.parameter_names(len(given))]
        arrays = Arrays()
        arguments: list[Argument] = []
        for name, value, width in zip(names, given, widths, strict=True):
            if isinstance(value, cupy.ndarray):
                arguments.append(arrays.of_interface(name, value, value.dtype))
                continue
            element = numpy_type(name, np.asarray(value).dtype)
            # CuPy passes a Python integer in 64 bits, of which the kernel reads as many as it has declared.
            if element[0] in "iu":
                element = element[0] + width
            arguments.append(Scalar(name, element, None if element[0] == "f" else int(value)))
        target = re.search(r"^\.target\s+(\w+)", ptx, re.MULTILINE)
        assert target is not None
        code = Code(recorder.add_ptx(ptx), entry, target[1], tuple(names), is_cooperative=self.source.is_cooperative)
        return Launch(self.kernel, code, tuple(arguments), shape, site), Given(dict(zip(names, given, strict=True)))


def key_of(value: Any) -> object:
    if isinstance(value, cupy.ndarray):
        return value.shape, value.strides, value.dtype
    return int(value) if isinstance(value, int | np.integer) else type(value)


def watch() -> None:
    watched_kernel = functools.cache(Watched)

    def note(source: RawSource, shape: tuple[int, ...], given: Sequence[Any]) -> bool:
        watched = watched_kernel(source)
        views = [(it.data.ptr, it.shape, it.strides, 1, it.itemsize) for it in given if isinstance(it, cupy.ndarray)]
        if (key := (shape, *map(key_of, given), placement(*views))) not in watched.table and all(shape[:3]):
            recorder.note(watched.table, key, lambda: watched.kernel, functools.partial(watched.describe, shape, given))
        return False

    _cupy_kernels.observe(note)
