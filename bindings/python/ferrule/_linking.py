"""`ferrule.link`. The linker runs in a process of its own, so that its LLVM never meets Triton's or Numba's.

That process also asks which GPUs there are. Asking here would initialise CUDA, and break a later `fork`.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ferrule import _declarations, _files, _live
from ferrule._errors import Error, LinkError

if TYPE_CHECKING:
    from ferrule._module import Module

PathLike = str | os.PathLike[str]


def run_linker(arguments: list[str], live: _live.Inputs) -> tuple[bytes, str]:
    """Returns the module and the warnings."""
    with tempfile.TemporaryDirectory(prefix="ferrule-") as folder, _live.Server(live, folder) as server:
        module = Path(folder, "app.fer")
        environment = os.environ | {"FERRULE_PYTHON": _files.python()} | server.environment()
        if any(word.startswith(_live.MODULE_PREFIX) and word not in live for word in arguments):
            environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        with subprocess.Popen(
            [_files.command(), "link", "-o", module, *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as linker:
            assert linker.stderr is not None
            try:
                said = server.serve_while_reading(linker.stderr.fileno()).decode(errors="backslashreplace")
            except BaseException:
                linker.terminate()
                raise
        if linker.returncode != 0:
            message = said.rstrip().removeprefix("error: ") or f"the linker ended with status {linker.returncode}"
            raise (LinkError if linker.returncode == 1 else Error)(message)
        found = re.findall(r"^(?:\S.*: )?warning: .*\n(?:  .*\n)*", said, re.MULTILINE)
        return module.read_bytes(), "".join(found).rstrip()


def as_list(paths: PathLike | Iterable[PathLike]) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def link(
    inputs: object,
    *,
    arch: str | Iterable[str] = (),
    strict: bool = False,
    guard: bool = True,
    include_dirs: PathLike | Iterable[PathLike] = (),
    defines: Mapping[str, object] | Iterable[str] = (),
    std: str | None = None,
    nvcc_flags: str | Iterable[str] = (),
    compile_commands: PathLike | None = None,
    python: Mapping[str, PathLike] | Mapping[Path, PathLike] | None = None,
    cache: bool = True,
) -> "Module":
    """Links as `ferrule link` does, or finds the same link in the cache. Raises LinkError.

    `inputs` is one of these, or several: a path, "py:package.module", a Triton or Numba function. A Python file
    or module that this program has imported, or is running, is compiled as it is now, and not imported again.
    """
    given = list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
    paths = [os.fspath(item) for item in given if isinstance(item, str | os.PathLike)]
    kernels = [item for item in given if not isinstance(item, str | os.PathLike)]
    if _declarations.compiler is not None:
        _declarations.compiler.stop_if_among(paths)
    from ferrule import _module

    if isinstance(defines, Mapping):
        defines = [f"{name}={int(value) if isinstance(value, bool) else value}" for name, value in defines.items()]
    architectures = ",".join(arch) if isinstance(arch, Iterable) and not isinstance(arch, str) else str(arch)
    interpreters = {os.fspath(path): os.fspath(program) for path, program in (python or {}).items()}
    arguments = [
        *(["--arch", architectures] if architectures else []),
        *["--strict"] * strict,
        *["--no-guard"] * (not guard),
        *(word for folder in as_list(include_dirs) for word in ("-I", folder)),
        *(word for definition in as_list(defines) for word in ("-D", definition)),
        *(["--std", std] if std else []),
        *(shlex.split(nvcc_flags) if isinstance(nvcc_flags, str) else nvcc_flags),
        *(["--compile-commands", os.fspath(compile_commands)] if compile_commands else []),
        *(word for path, program in interpreters.items() for word in ("--python", f"{path}={program}")),
        *["--no-cache"] * (not cache),
        *("--", *paths, *[_live.OBJECTS] * bool(kernels)),
    ]
    module, warned = run_linker(
        arguments, _live.find_inputs([path for path in paths if path not in interpreters], kernels)
    )
    linked = _module.Module(module, "the linked module")
    if warned:
        warnings.warn(warned, stacklevel=2)
    _module.warn_of_trust(linked, "the linked module")
    return linked
