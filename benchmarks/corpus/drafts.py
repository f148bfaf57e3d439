"""Has `ferrule inspect` draft contracts for the sample's CUDA C++ kernels, and links each draft as it is."""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase

from . import ARCHITECTURE, ROOT, linker
from .command_line import run_command
from .cuda_packages import CudaPackage
from .proofs import sample
from .proofs.measurement import source_arguments
from .report import markdown, share

FOLDER = ROOT / "drafts"


@dataclass(frozen=True)
class Draft:
    """Of a kernel, for as many instances as `inspect` drafts."""

    kernel: str
    error: str = ""
    has_launch: bool = False
    has_bounds: bool = False
    arrays: int = 0
    sized_arrays: int = 0


def measure(kernel: sample.Kernel) -> Draft:
    sources, contract = source_arguments(kernel), FOLDER / f"{kernel.name}.contract"
    flags = ["--kernel", kernel.name, "--arch", ARCHITECTURE]
    done = linker.call("inspect", *sources, *flags, cwd=kernel.package.root, cache=FOLDER / "cache")
    contract.write_text(text := done.stdout)
    if done.status == 0:
        done = linker.link(contract.with_suffix(".fer"), *sources, contract, cwd=kernel.package.root)
    print(f"{kernel.name}: {done.first_error() if done.status else 'linked'}", file=sys.stderr)
    if done.status != 0:
        return Draft(kernel.name, done.first_error())
    first = next(part for part in text.split("\n\n") if part.startswith("kernel "))
    extents = re.findall(r": (?:read|write|mut|atomic) \w+\[([^]]*)\]", first)
    bounds = [each.verdicts["bounds"] for each in linker.kernels_of(contract.with_suffix(".fer"))]
    sized = sum("?" not in each for each in extents)
    return Draft(kernel.name, "", "\n  grid " in first, "trusted" not in bounds, len(extents), sized)


def main() -> None:
    parser = argparse.ArgumentParser("./dev corpus drafts", description=__doc__, epilog=f"It writes to {FOLDER}.")
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help="only these, such as norm_f32 or 'fused*'")
    patterns = parser.parse_args().kernels or ["*"]
    FOLDER.mkdir(parents=True, exist_ok=True)
    kernels = []
    for package in (each for each in sample.PACKAGES if isinstance(each, CudaPackage)):
        package.write_compile_commands()
        chosen = [each for each in sample.choose(package) if not each.why_skipped]
        kernels += [each for each in chosen if any(fnmatchcase(each.name, pattern) for pattern in patterns)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        drafts = list(pool.map(measure, kernels))
    sized = sum(each.sized_arrays for each in drafts)
    rows: list[list[object]] = [
        ["kernels", len(drafts)],
        ["**link with bounds proved or guarded**", share(sum(each.has_bounds for each in drafts), len(drafts))],
        ["have a block and a grid", share(sum(each.has_launch for each in drafts), len(drafts))],
        ["arrays that have no `?`", share(sized, sum(each.arrays for each in drafts))],
    ]
    print(markdown(rows))
    for each in (each for each in drafts if not each.has_bounds):
        print(f"{each.kernel}: {each.error or 'bounds are trusted'}")


run_command(main)
