"""Chooses the kernels, by a rule that knows no verdict.

A kernel is named FILE:FUNCTION, or MODULE:FUNCTION in a Triton package. Each group's kernels are put in the order of
the SHA-256 of these names, and the first are taken:

- Of Liger and of fla, 20 without `tl.dot` and 10 with it, among the kernels that have a recorded launch.
- Of ggml-cuda and of vLLM, 15 among the `__global__` functions.

A kernel that contracts/exceptions.toml lists as skipped gives its place to the next, and is counted in the report.
"""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import selection
from ..cuda_packages import CUDA_PACKAGES, CudaPackage
from ..triton_packages import TRITON_PACKAGES, Launch, TritonPackage, functions_with_dot
from . import ARCHITECTURES

CONTRACTS = Path(__file__).parents[1] / "contracts"
EXCEPTIONS = tomllib.loads((CONTRACTS / "exceptions.toml").read_text())

WITHOUT_DOT, WITH_DOT, OF_CUDA_PACKAGE = 20, 10, 15

Package = CudaPackage | TritonPackage
PACKAGES: list[Package] = [*TRITON_PACKAGES, *(each for each in CUDA_PACKAGES if each.name in ("ggml-cuda", "vllm"))]


@dataclass(frozen=True)
class Kernel:
    package: Package
    full_name: str
    group: str
    why_skipped: str = ""
    launch: Launch | None = None  # of a Triton kernel

    @property
    def name(self) -> str:
        return self.full_name.partition(":")[2]

    @property
    def source(self) -> str:
        """The file or the module that is linked."""
        return str(EXCEPTIONS["launched_from"].get(self.full_name, self.full_name.partition(":")[0]))

    @property
    def contract(self) -> Path:
        return CONTRACTS / self.package.name / f"{self.name}.contract"

    @property
    def architectures(self) -> tuple[str, ...]:
        return tuple(EXCEPTIONS["architectures"].get(self.full_name, ARCHITECTURES))


def first_in_order(names: Iterable[str], count: int, skipped: Mapping[str, str]) -> Iterator[str]:
    """The first `count` that are not skipped, and the skipped ones that come before the last of them."""
    for name in selection.in_hash_order(names):
        if count == 0:
            return
        count -= name not in skipped
        yield name


def choose(package: Package) -> list[Kernel]:
    listed = EXCEPTIONS["skipped"].get(package.name, {})
    skipped = {name: EXCEPTIONS["reasons"][reason] for name, reason in listed.items()}
    launches = {}
    if isinstance(package, CudaPackage):
        groups = [("CUDA C++", package.kernels(), OF_CUDA_PACKAGE)]
    else:
        recorded = package.launches("typical").values()
        launches = {f"{each.module}:{each.kernel}": each for module in recorded for each in module}
        with_dot = functions_with_dot(package.sources())
        groups = [
            ("Triton", launches.keys() - with_dot, WITHOUT_DOT),
            ("Triton with tl.dot", launches.keys() & with_dot, WITH_DOT),
        ]
    return [
        Kernel(package, name, group, skipped.get(name, ""), launches.get(name))
        for group, names, count in groups
        for name in first_in_order(names, count, skipped)
    ]
