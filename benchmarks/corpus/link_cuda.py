"""Links one file of a CUDA package. There are no contracts, so every kernel that the file instantiates is linked."""

from pathlib import Path

from . import linker, machine_code
from .cuda_packages import CudaPackage
from .results import FileResult, KernelResult, Outcome, Resources


def link_cuda_file(package: CudaPackage, file: str, scratch: Path, against_nvcc: bool) -> FileResult:
    source, module = package.root / file, scratch / "module.fer"
    done = linker.link(module, source, "--compile-commands", package.compile_commands)
    if done.status != 0:
        if error := machine_code.compile_with_nvcc(source, package.nvcc_flags(file)).error:
            return FileResult(file, Outcome.NOT_FOR_NVCC, done.seconds, error)
        return FileResult(file, Outcome.REFUSED, done.seconds, done.first_error())

    kernels = linker.kernels_of(module)
    if against_nvcc and kernels:
        ours = machine_code.assemble(linker.ptx_of(module), scratch)
        pair_resources(kernels, ours, machine_code.compile_with_nvcc(source, package.nvcc_flags(file)).kernels)
    return FileResult(file, Outcome.LINKED, done.seconds, kernels=kernels)


def pair_resources(kernels: list[KernelResult], ours: dict[str, Resources], nvccs: dict[str, Resources]) -> None:
    names = machine_code.source_names([*ours, *nvccs])
    by_name = {names[symbol]: resources for symbol, resources in nvccs.items()}
    for kernel in kernels:
        kernel.resources = ours[kernel.symbol]
        kernel.nvcc_resources = nvccs.get(kernel.symbol) or by_name.get(names[kernel.symbol])
