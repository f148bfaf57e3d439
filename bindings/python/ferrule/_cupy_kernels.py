"""Lets a function see each launch of CuPy's raw kernels.

Their classes are compiled, and cannot be changed. So CuPy gets subclasses in their place, and only the kernels that
the program makes from then on are seen.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cupy

from ferrule._identities import cupy_source


@dataclass(frozen=True)
class RawSource:
    code: str
    name: str
    """It may name an instance of a template."""
    options: tuple[str, ...]
    is_cooperative: bool

    def identity(self) -> str:
        return cupy_source(self.code, self.name, self.options)

    def plain_name(self) -> str:
        return self.name.partition("<")[0].rpartition("::")[2].strip()

    def parameter_names(self, count: int) -> list[str]:
        """Where the definition cannot be read without a preprocessor, they are numbered."""
        code = re.sub(r"//.*|(?s:/\*.*?\*/)", "", self.code)
        definition = re.search(rf"\b{re.escape(self.plain_name())}\s*\(([^()]*)\)\s*\{{", code)
        names = re.findall(r"(\w+)\s*(?:\[[^\]]*\]\s*)*,", f"{definition[1]},") if definition else []
        return names if len(set(names)) == count else [f"arg{index}" for index in range(count)]


Observer = Callable[[RawSource, tuple[int, ...], Sequence[Any]], bool]
"""It gets the launch's seven sizes and its arguments, and returns whether it has made the launch itself."""

observers: list[Observer] = []


def launch(kernel: Any, source: RawSource, own: Any, grid: Any, block: Any, args: Any, **keywords: Any) -> None:
    shape = tuple(map(int, (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3], keywords.get("shared_mem") or 0)))
    with keywords.get("stream") or cupy.cuda.get_current_stream():
        is_done = any(observer(source, shape, args) for observer in observers)
    if not is_done:
        own(kernel, grid, block, args, **keywords)


class ModuleKernel:
    """What `RawModule.get_function` returns."""

    def __init__(self, kernel: Any, source: RawSource) -> None:
        vars(self).update(ferrule_kernel=kernel, ferrule_source=source)

    def __call__(self, grid: Any, block: Any, args: Any, **keywords: Any) -> None:
        kernel = self.ferrule_kernel
        launch(kernel, self.ferrule_source, type(kernel).__call__, grid, block, args, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.ferrule_kernel, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.ferrule_kernel, name, value)


def observe(observer: Observer) -> None:
    observers.append(observer)
    if len(observers) > 1:
        return
    own_kernel, own_module = cupy.RawKernel, cupy.RawModule

    class RawKernel(own_kernel):  # type: ignore[misc,valid-type]
        def __call__(self, grid: Any, block: Any, args: Any, **keywords: Any) -> None:
            if "ferrule_source" not in vars(self):
                self.ferrule_source = RawSource(self.code, self.name, self.options, self.enable_cooperative_groups)
            launch(self, self.ferrule_source, own_kernel.__call__, grid, block, args, **keywords)

    class RawModule(own_module):  # type: ignore[misc,valid-type]
        def get_function(self, name: str) -> Any:
            source = RawSource(self.code or "", name, self.options, self.enable_cooperative_groups)
            return ModuleKernel(super().get_function(name), source)

    cupy.RawKernel, cupy.RawModule = RawKernel, RawModule
