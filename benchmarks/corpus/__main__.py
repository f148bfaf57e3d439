"""The command line of ./dev corpus."""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import ROOT, CorpusError, linker, report, results, selection
from .command_line import check_writable, positive, run_command
from .cuda_packages import CUDA_PACKAGES, CudaPackage
from .link_cuda import link_cuda_file
from .link_triton import link_triton_module
from .results import FileResult, PackageResult
from .triton_packages import TRITON_PACKAGES, TritonPackage

Package = CudaPackage | TritonPackage
PACKAGES: list[Package] = [*CUDA_PACKAGES, *TRITON_PACKAGES]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev corpus",
        description="Links the kernels of published packages, unedited.",
        epilog="./dev corpus proofs links a sample of them under contracts for all sizes; see its --help.",
    )
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="link only these, such as norm.cu, 'moe/*' or liger_kernel.ops.rope")
    add("--only", action="append", choices=[package.name for package in PACKAGES], help="a package; may be repeated")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--all", action="store_true", help="link every file, and not the fixed sample")
    size.add_argument("--sample", type=positive, metavar="N", help="link N files of each package")
    add(
        "--against-nvcc",
        action="store_true",
        help="link only CUDA C++, and compare each kernel's machine code with nvcc's",
    )
    add(
        "--json",
        type=Path,
        default=ROOT / "results.json",
        metavar="FILE",
        help="for the results by file and kernel (%(default)s)",
    )
    add("--baseline", type=Path, metavar="FILE", help="list what has changed since the run that wrote this JSON file")
    add(
        "--jobs", type=positive, default=len(os.sched_getaffinity(0)), metavar="N", help="links at a time (%(default)s)"
    )
    add("--list", action="store_true", help="only install the packages, and print the files that would be linked")
    return parser.parse_args()


def choose_files(options: argparse.Namespace) -> dict[Package, list[str]]:
    chosen = {}
    for package in PACKAGES:
        if (options.only and package.name not in options.only) or (
            options.against_nvcc and package not in CUDA_PACKAGES
        ):
            continue
        if isinstance(package, CudaPackage):
            package.write_compile_commands()
        elif options.files and all(pattern.endswith(".cu") for pattern in options.files):
            continue  # which saves recording its launches
        files = package.files()
        if options.files:
            files = [file for file in files if any(selection.matches(file, pattern) for pattern in options.files)]
        elif not options.all:
            files = selection.sample(files, options.sample or package.sample)
        if files:
            chosen[package] = files
    for pattern in options.files:
        if not any(selection.matches(file, pattern) for files in chosen.values() for file in files):
            raise CorpusError(f"no file matches '{pattern}'; --all --list prints them")
    if not chosen:
        raise CorpusError("--against-nvcc needs a CUDA package")
    return chosen


def link_file(package: Package, file: str, against_nvcc: bool) -> FileResult:
    with tempfile.TemporaryDirectory(dir=ROOT, prefix="link-") as scratch:
        if isinstance(package, CudaPackage):
            result = link_cuda_file(package, file, Path(scratch), against_nvcc)
        else:
            result = link_triton_module(package, file, Path(scratch))
    print(
        f"{package.name}:{file}: {result.outcome}, {len(result.kernels)} kernels, {result.seconds:.1f} s",
        file=sys.stderr,
    )
    return result


def describe(package: Package, files: list[FileResult]) -> PackageResult:
    result = PackageResult(package.name, package.archive.version, len(package.files()), files=files)
    if isinstance(package, TritonPackage):
        result.kernels_in_package = package.count_kernels()
        result.kernels_recorded = sum(map(len, package.launches().values()))
    return result


def link_all(chosen: dict[Package, list[str]], jobs: int, against_nvcc: bool) -> list[PackageResult]:
    pool = ThreadPoolExecutor(jobs)
    try:
        started = {
            package: [pool.submit(link_file, package, file, against_nvcc) for file in files]
            for package, files in chosen.items()
        }
        return [describe(package, [link.result() for link in links]) for package, links in started.items()]
    finally:
        pool.shutdown(cancel_futures=True)


def main() -> None:
    options = parse_arguments()
    # These mistakes must show before the long part.
    baseline = results.load(options.baseline) if options.baseline else None
    ROOT.mkdir(parents=True, exist_ok=True)
    check_writable(options.json)
    chosen = choose_files(options)
    if options.list:
        print(*(f"{package.name}:{file}" for package, files in chosen.items() for file in files), sep="\n")
        return

    print(f"corpus: linking {sum(map(len, chosen.values()))} files with {linker.program()}", file=sys.stderr)
    packages = link_all(chosen, options.jobs, options.against_nvcc)
    results.save(packages, options.json)
    for line in report.refusals(packages):
        print(line, file=sys.stderr)
    print(report.summary(packages))
    if options.against_nvcc:
        print(f"\n{report.against_nvcc(packages)}")
    if baseline is not None:
        print(f"\nSince {options.baseline}:", *(list(report.changes(baseline, packages)) or ["no change"]), sep="\n  ")


run_command(main)
