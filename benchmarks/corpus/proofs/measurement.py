"""Links one kernel for one architecture, and reads its verdicts and the time of its proof."""

import hashlib
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from .. import ROOT, linker
from ..cuda_packages import CudaPackage
from ..link_triton import TRUST
from .sample import Kernel

# The pass that makes all verdicts, finds launch limits and places guards.
PROOF_TIME = re.compile(r"^ *([\d.]+) ms  check$", re.MULTILINE)


@dataclass(frozen=True)
class Measurement:
    package: str
    kernel: str
    group: str
    architecture: str
    error: str = ""  # if the link was refused. It then has no verdicts and no time
    verdicts: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # by property, for each that is trusted
    trusts_only_past_limits: bool = False
    proof_seconds: float | None = None


def folder_of(kernel: Kernel) -> Path:
    return ROOT / "proofs" / kernel.package.name / kernel.name


def source_arguments(kernel: Kernel) -> list[str | Path]:
    if isinstance(kernel.package, CudaPackage):
        return [kernel.package.root / kernel.source, "--compile-commands", kernel.package.compile_commands]
    return [f"py:{kernel.source}"]


def without_trust(unit: bytes) -> bytes:
    """Turns the clauses of `TRUST` into comments. Bitcode stays valid, since no string changes its length."""
    for clause in TRUST.encode().splitlines():
        unit = unit.replace(clause.strip(), b"#".ljust(len(clause.strip())))
    return unit


def saved_unit(kernel: Kernel, architecture: str) -> Path | None:
    """The kernel's compiled unit, which is made again only if its contract has changed. None if it does not compile.

    `ferrule compile` would prove the kernel too, and write nothing for a faulty one. Under `trust` it does neither.
    """
    contract, folder = kernel.contract.read_text(), folder_of(kernel)
    key = hashlib.sha256(repr((contract, kernel.package.archive)).encode()).hexdigest()[:8]
    unit = folder / f"{architecture}-{key}.{'bc' if isinstance(kernel.package, CudaPackage) else 'ptx'}"
    if not unit.exists():
        trusting, draft = folder / f"draft-{architecture}.contract", unit.with_stem(f"draft-{architecture}")
        trusting.write_text(contract + TRUST)
        arguments = [*source_arguments(kernel), trusting, "--arch", architecture, "--no-cache", "-o", draft]
        done = linker.call("compile", *arguments, cwd=kernel.package.root)
        trusting.unlink()
        if done.status != 0:
            return None
        for stale in folder.glob(f"{architecture}-*{unit.suffix}"):
            stale.unlink()
        draft.write_bytes(without_trust(draft.read_bytes()))
        draft.rename(unit)
    return unit


def write_script(path: Path, arguments: list[str | Path], cwd: Path) -> None:
    """For whoever wants to repeat the link with another linker, or with more flags."""
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in linker.ENVIRONMENT.items())
    command = f'"${{FERRULE:-{linker.program()}}}" link {shlex.join(map(str, arguments))} "$@"'
    path.write_text(f"#!/bin/sh\ncd {shlex.quote(str(cwd))}\nexport {settings}\nexec {command}\n")
    path.chmod(0o755)


def measure(kernel: Kernel, architecture: str, reuse_units: bool) -> Measurement:
    folder = folder_of(kernel)
    folder.mkdir(parents=True, exist_ok=True)
    module = folder / f"{architecture}.fer"
    module.unlink(missing_ok=True)
    unit = saved_unit(kernel, architecture) if reuse_units else None
    inputs: list[str | Path] = [unit] if unit else [*source_arguments(kernel), kernel.contract]
    # A cached proof would take no time.
    arguments = [*inputs, "--arch", architecture, "--no-cache", "--timings", "-o", module]
    write_script(folder / f"{architecture}.sh", arguments, kernel.package.root)
    done = linker.call("link", *arguments, cwd=kernel.package.root)
    (folder / f"{architecture}.log").write_text(done.stderr)

    identity = kernel.package.name, kernel.name, kernel.group, architecture
    if done.status != 0:
        return Measurement(*identity, error=done.first_error())
    # A kernel may have a fallback for cards with less shared memory. The one that trusts more counts.
    bodies = [each for each in linker.kernels_of(module) if each.name == kernel.name]
    result = max(bodies, key=lambda each: (len(each.reasons), not each.trusts_only_past_limits))
    seconds = sum(map(float, PROOF_TIME.findall(done.stderr))) / 1000
    return Measurement(*identity, "", result.verdicts, result.reasons, result.trusts_only_past_limits, seconds)
