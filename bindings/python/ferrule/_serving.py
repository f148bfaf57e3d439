"""`ferrule.serve`: launches a program's kernels from the module that `ferrule check -o` has made of them."""

import functools
import importlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrule import _native
from ferrule._errors import Error
from ferrule._identities import CONSTANTS, OPTIONS, SOURCE
from ferrule._import_hooks import when_imported
from ferrule._module import Module, warn_of_trust

ADAPTERS = {"triton": "_serving_triton", "numba.cuda": "_serving_numba", "cupy": "_serving_cupy"}


@dataclass(frozen=True)
class Body:
    kernel: str
    number: int
    parameters: tuple[str, ...]
    constants: str
    options: frozenset[str]
    scalars: tuple[str, ...]
    """For each parameter its type, or nothing if it is an array."""


@dataclass(frozen=True)
class Miss:
    """Launches that went to their own JIT."""

    kernel: str
    reason: str
    count: int


class Server:
    """A module that a program launches from."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.bodies: dict[str, list[Body]] = {}
        self.missed: Counter[tuple[str, str]] = Counter()
        for function in Module.describe(module)["functions"]:
            for number, body in enumerate(function["bodies"]):
                stated = dict(re.findall(r'^  const (\w+) = "(.*)"$', body["contract"], re.MULTILINE))
                if SOURCE in stated:
                    names = tuple(each["name"] for each in body["parameters"])
                    scalars = tuple("" if "extents" in each else each["type"] for each in body["parameters"])
                    options = frozenset(stated[OPTIONS].split())
                    found = Body(function["name"], number, names, stated[CONSTANTS], options, scalars)
                    self.bodies.setdefault(stated[SOURCE], []).append(found)

    def misses(self) -> list[Miss]:
        """The launches so far that the module has not covered."""
        return [Miss(kernel, reason, count) for (kernel, reason), count in self.missed.items()]

    def note_miss(self, kernel: str, reason: str) -> None:
        # A reason may quote sizes, of which there is no end.
        is_new = (kernel, reason) not in self.missed
        self.missed[kernel, "other reasons" if is_new and len(self.missed) >= 1000 else reason] += 1

    def launchers(self, bodies: Sequence[Body], passed: Sequence[str]) -> list[_native.Launcher]:
        """Each takes the launch's shape and an argument for each of `passed`, and returns why not if it refuses."""
        by_kernel: dict[str, list[Body]] = {}
        for body in bodies:
            by_kernel.setdefault(body.kernel, []).append(body)
        return [
            _native.Launcher(
                Module._native_module(self.module),
                kernel,
                [body.number for body in own],
                [own[0].parameters.index(name) if name in own[0].parameters else -1 for name in passed],
            )
            for kernel, own in by_kernel.items()
        ]

    def try_launch(self, kernel: str, launchers: Sequence[Any], shape: Sequence[int], given: Sequence[Any]) -> bool:
        reason = NOT_IN_MODULE
        for launcher in launchers:
            if (reason := launcher(shape, *given)) is None:
                return True
        self.note_miss(kernel, reason)
        return False


NOT_IN_MODULE = "the module has no kernel that was made from this source"

servers: list[Server] = []


def serve(path: str | os.PathLike[str]) -> Server:
    """From now on, Triton, Gluon, Numba and CuPy launch from this module, which `ferrule check -o` has written.

    A launch that it does not cover goes to its own JIT, and the result's `misses()` lists those.
    """
    if servers:
        raise Error("a program serves one module, and this one has called ferrule.serve already")
    module = Module(Path(path).read_bytes(), os.fspath(path))
    server = Server(module)
    if not server.bodies:
        raise Error(f"{os.fspath(path)!r} has no kernel that 'ferrule check -o' has recorded")
    warn_of_trust(module, repr(os.fspath(path)))
    servers.append(server)

    def attach(adapter: str) -> None:
        importlib.import_module(f"ferrule.{adapter}").attach(server)

    for package, adapter in ADAPTERS.items():
        when_imported(package, functools.partial(attach, adapter))
    return server
