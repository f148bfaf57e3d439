"""The command line of ./dev corpus proofs."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

from .. import ROOT, CorpusError, linker
from ..command_line import check_writable, positive, run_command
from ..cuda_packages import CudaPackage
from . import ARCHITECTURES, sample
from .measurement import Measurement, measure
from .sample import Kernel
from .summary import progress, summary
from .validation import validate


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev corpus proofs",
        description="Links a sample of published kernels under contracts for all sizes, and counts the verdicts.",
        epilog=f"Each link leaves its module, its messages and a script that repeats it in {ROOT}/proofs.",
    )
    add = parser.add_argument
    add("kernels", nargs="*", metavar="KERNEL", help="link only these, such as norm_f32 or '_swiglu*'")
    add("--only", action="append", choices=[each.name for each in sample.PACKAGES], help="a package; may be repeated")
    add("--arch", action="append", choices=ARCHITECTURES, help="by default both")
    add(
        "--reuse-units",
        action="store_true",
        help="keep each kernel's compiled unit and link that, so that a later run does not pay for the compilers",
    )
    add("--json", type=Path, default=ROOT / "proofs.json", metavar="FILE", help="for each link's result (%(default)s)")
    add("--jobs", type=positive, default=1, metavar="N", help="links at a time; more than one disturbs the timing")
    add("--list", action="store_true", help="only check the contracts against the recorded launches, and list them")
    return parser.parse_args()


def choose_kernels(options: argparse.Namespace) -> list[Kernel]:
    packages = [package for package in sample.PACKAGES if not options.only or package.name in options.only]
    kernels = [kernel for package in packages for kernel in sample.choose(package)]
    for pattern in options.kernels:
        if not any(fnmatchcase(kernel.name, pattern) for kernel in kernels):
            raise CorpusError(f"no kernel of the sample matches '{pattern}'; --list prints them")
    return [each for each in kernels if any(fnmatchcase(each.name, pattern) for pattern in options.kernels or ["*"])]


def check_contracts(kernels: list[Kernel]) -> None:
    problems = []
    for kernel in kernels:
        if not kernel.contract.exists():
            problems.append(f"{kernel.contract}: {kernel.full_name} is in the sample, but has no contract")
        elif kernel.launch:
            found = validate(kernel.contract.read_text(), [kernel.launch.contract, *kernel.launch.later])
            problems += [f"{kernel.contract}: {problem}" for problem in found]
    if problems:
        raise CorpusError("\n  ".join(["the contracts do not fit the packages", *dict.fromkeys(problems)]))


def measure_all(kernels: list[Kernel], options: argparse.Namespace) -> list[Measurement]:
    def measure_one(kernel: Kernel, architecture: str) -> Measurement:
        measurement = measure(kernel, architecture, options.reuse_units)
        print(progress(measurement), file=sys.stderr)
        return measurement

    for package in {kernel.package for kernel in kernels}:
        if isinstance(package, CudaPackage):
            package.write_compile_commands()
    pool = ThreadPoolExecutor(options.jobs)
    try:
        started = [
            pool.submit(measure_one, kernel, architecture)
            for kernel in kernels
            for architecture in kernel.architectures
            if architecture in (options.arch or ARCHITECTURES)
        ]
        return [link.result() for link in started]
    finally:
        pool.shutdown(cancel_futures=True)


def main() -> None:
    options = parse_arguments()
    ROOT.mkdir(parents=True, exist_ok=True)
    check_writable(options.json)
    chosen = choose_kernels(options)
    kernels, skipped = [each for each in chosen if not each.why_skipped], [each for each in chosen if each.why_skipped]
    check_contracts(kernels)
    if options.list:
        for each in chosen:
            remark = f"skipped, since {each.why_skipped}" if each.why_skipped else each.group
            print(f"{each.package.name}:{each.full_name}: {remark}")
        return

    print(f"corpus: linking {len(kernels)} kernels with {linker.program()}", file=sys.stderr)
    measurements = measure_all(kernels, options)
    options.json.write_text(json.dumps([asdict(each) for each in measurements], indent=1) + "\n")
    print(summary(measurements, skipped))


run_command(main)
