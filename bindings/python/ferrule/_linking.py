"""`ferrule.link`. The linker runs in a process of its own, so that its LLVM never meets Triton's or Numba's."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ferrule import _declarations, _live
from ferrule._cache import Entry, Slot, hash_file
from ferrule._errors import Error, LinkError
from ferrule._files import command, prefix, python

if TYPE_CHECKING:
    from ferrule._module import Module

PathLike = str | os.PathLike[str]

ENVIRONMENT = re.compile(r"(CUDA_(HOME|PATH)|CPATH|CPLUS_INCLUDE_PATH|PYTHONPATH|(TRITON|NUMBA)_(?!CACHE).*)")
PACKAGES = re.compile(r"(triton|numba|llvmlite|numpy|nvidia.(cuda|nvvm)).*\.dist-info")


def stamp(path: PathLike | None) -> tuple[str, int, int] | None:
    if path is None or not os.path.exists(path):
        return None
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


def identify_tools() -> object:
    """What a link's result depends on, besides its flags and the files that it lists."""
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    programs = [prefix() / "lib/ferrule/libferrule_compiler.so", shutil.which("ptxas"), shutil.which(python())]
    folders = [folder for folder in sys.path if folder.endswith("-packages") and os.path.isdir(folder)]
    return [
        [stamp(program) for program in [*programs, *(root and f"{root}/bin/ptxas" for root in toolkits)]],
        python(),
        sorted(item for item in os.environ.items() if ENVIRONMENT.fullmatch(item[0])),
        sorted(name for folder in folders for name in os.listdir(folder) if PACKAGES.fullmatch(name)),
    ]


def search_path() -> str:
    return os.pathsep.join(os.path.abspath(folder) for folder in sys.path)


def read_depfile(path: Path) -> list[str]:
    lines = os.fsdecode(path.read_bytes()).partition(": ")[2].removesuffix("\n").split(" \\\n  ")

    def unescape(found: re.Match[str]) -> str:
        return "\\" * (len(found[1]) // (4 if found[2] == ";" else 2)) + found[2]

    return [re.sub(r"(\\+)([ \t#:|;])", unescape, line).replace("$$", "$") for line in lines]


def run_linker(arguments: list[str], kernels: list[object]) -> tuple[Entry, bool]:
    """Also returns whether the files that it read stayed as they were meanwhile."""
    with tempfile.TemporaryDirectory(prefix="ferrule-") as folder, _live.lend(kernels, folder) as environment:
        module, depfile = Path(folder, "app.fer"), Path(folder, "app.d")
        # By the clock that stamps files.
        start = os.stat(folder).st_ctime_ns
        if any(word.startswith("py:") for word in arguments):
            environment["PYTHONPATH"] = search_path()
        done = subprocess.run(
            [command(), "link", "-o", module, "--depfile", depfile, *arguments],
            env=os.environ | {"FERRULE_PYTHON": python()} | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="backslashreplace",
            check=False,
        )
        if done.returncode != 0:
            message = done.stderr.rstrip().removeprefix("error: ") or f"the linker ended with status {done.returncode}"
            raise (LinkError if done.returncode == 1 else Error)(message)
        hashes = {path: hash_file(path) for path in read_depfile(depfile)}
        is_settled = all(known is not None and os.stat(path).st_ctime_ns <= start for path, known in hashes.items())
        found = re.findall(r"^(?:\S.*: )?warning: .*\n(?:  .*\n)*", done.stderr, re.MULTILINE)
        return Entry(module.read_bytes(), "".join(found).rstrip(), hashes), is_settled


def as_list(paths: PathLike | Iterable[PathLike]) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def link(
    inputs: object,
    *,
    arch: str | Iterable[str] = (),
    strict: bool = False,
    guard: bool = False,
    include_dirs: PathLike | Iterable[PathLike] = (),
    defines: Mapping[str, object] | Iterable[str] = (),
    std: str | None = None,
    nvcc_flags: str | Iterable[str] = (),
    compile_commands: PathLike | None = None,
    cache: bool = True,
) -> "Module":
    """Links as `ferrule link` does, or finds the same link in the cache. Raises LinkError.

    `inputs` is one of these, or several: a path, "py:package.module", a Triton or Numba function.
    """
    given = list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
    paths = [os.fspath(item) for item in given if isinstance(item, str | os.PathLike)]
    kernels = [item for item in given if not isinstance(item, str | os.PathLike)]
    if _declarations.compiler is not None:
        _declarations.compiler.stop_if_among(paths)
    from ferrule import _module, _native

    if isinstance(defines, Mapping):
        defines = [f"{name}={int(value) if isinstance(value, bool) else value}" for name, value in defines.items()]
    architectures = ",".join(arch) if isinstance(arch, Iterable) and not isinstance(arch, str) else str(arch)
    arguments = [
        *(["--arch", architectures] if architectures else []),
        *["--strict"] * strict,
        *["--guard"] * guard,
        *(word for folder in as_list(include_dirs) for word in ("-I", folder)),
        *(word for definition in as_list(defines) for word in ("-D", definition)),
        *(["--std", std] if std else []),
        *(shlex.split(nvcc_flags) if isinstance(nvcc_flags, str) else nvcc_flags),
        *(["--compile-commands", os.fspath(compile_commands)] if compile_commands else []),
        *["--no-cache"] * (not cache),
        *("--", *paths, *[_live.INPUT] * bool(kernels)),
    ]
    # The command picks the default, since it knows which of this machine's GPUs the toolkit can assemble for.
    gpus = "" if architectures else _native.default_architectures()
    entry = link_once(arguments, paths, gpus) if cache and not kernels else run_linker(arguments, kernels)[0]
    if entry.warnings:
        warnings.warn(entry.warnings, stacklevel=2)
    return _module.Module(entry.module, "the linked module")


def identify_input(path: str) -> object:
    """A module's file depends on where Python looks, and a source's flags on the databases above it."""
    if path.startswith("py:"):
        return [os.getcwd(), search_path()]
    folders = Path(os.path.abspath(path)).parents
    databases = [folder / inner / "compile_commands.json" for folder in folders for inner in ("", "build")]
    return [hash_file(path), [str(database) for database in databases if os.path.isfile(database)]]


def link_once(arguments: list[str], paths: list[str], gpus: str) -> Entry:
    slot = Slot([arguments, gpus, [identify_input(path) for path in paths], identify_tools()])
    if entry := slot.read():
        return entry
    with slot.locked():
        if entry := slot.read():
            return entry
        entry, is_settled = run_linker(arguments, [])
        if is_settled:
            slot.write(entry)
    return entry
