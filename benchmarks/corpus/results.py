"""What a run found, by file and by kernel, and its form as JSON."""

import json
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from . import CorpusError


class Outcome(StrEnum):
    LINKED = "linked"
    REFUSED = "refused"
    # Ferrule refused a Triton kernel because it showed a fault in it, such as an access out of bounds.
    VIOLATION = "violation"
    # The file is not counted, since nvcc refuses it too.
    NOT_FOR_NVCC = "not for nvcc"


@dataclass(frozen=True)
class Resources:
    registers: int
    stack_bytes: int
    spill_bytes: int  # of stores and loads together
    instructions: int


@dataclass
class KernelResult:
    name: str
    outcome: Outcome
    error: str = ""
    language: str = ""
    symbol: str = ""
    verdicts: dict[str, str] = field(default_factory=dict)  # by property
    reasons: dict[str, str] = field(default_factory=dict)  # by property, for each that is trusted
    resources: Resources | None = None
    nvcc_resources: Resources | None = None
    trusts_only_past_limits: bool = False


@dataclass
class FileResult:
    file: str
    outcome: Outcome
    seconds: float
    error: str = ""
    kernels: list[KernelResult] = field(default_factory=list)


@dataclass
class PackageResult:
    name: str
    version: str
    files_in_package: int
    # Only of Triton packages. CUDA's kernels are templates, which only a compiler can count.
    kernels_in_package: int | None = None
    kernels_recorded: int | None = None
    files: list[FileResult] = field(default_factory=list)

    def kernels(self, outcome: Outcome) -> list[KernelResult]:
        return [kernel for file in self.files for kernel in file.kernels if kernel.outcome == outcome]


def save(packages: list[PackageResult], path: Path) -> None:
    path.write_text(json.dumps([asdict(package) for package in packages], indent=1) + "\n")


def load(path: Path) -> list[PackageResult]:
    def kernel(entry: dict[str, Any]) -> KernelResult:
        measured: dict[str, Any] = {
            key: Resources(**entry[key]) for key in ("resources", "nvcc_resources") if entry[key]
        }
        return replace(KernelResult(**entry | measured), outcome=Outcome(entry["outcome"]))

    def file(entry: dict[str, Any]) -> FileResult:
        kernels = [kernel(row) for row in entry["kernels"]]
        return replace(FileResult(**entry), outcome=Outcome(entry["outcome"]), kernels=kernels)

    try:
        entries = json.loads(path.read_text())
        return [PackageResult(**entry | {"files": [file(row) for row in entry["files"]]}) for entry in entries]
    except OSError as error:
        raise CorpusError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError):
        raise CorpusError(f"{path} does not hold the results of a run") from None
