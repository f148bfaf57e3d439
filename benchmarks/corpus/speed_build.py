"""Makes two modules of each timed file: one from its source, and one from nvcc's cubin under the same contracts."""

import hashlib
import re
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import ARCHITECTURE, ROOT, CorpusError, linker
from .cuda_packages import CUDA_PACKAGES
from .machine_code import nvcc_version, source_names
from .programs import output_of
from .speed_cases import Case, read_cases


def nvcc_ptx(source: Path, flags: list[str]) -> Path:
    key = hashlib.sha256(repr((nvcc_version(), str(source), flags)).encode()).hexdigest()
    ptx = ROOT / "nvcc" / f"{source.stem}-{key[:16]}.ptx"
    if not ptx.exists():
        ptx.parent.mkdir(parents=True, exist_ok=True)
        output_of("nvcc", *flags, "-ptx", source, "-o", ptx.with_suffix(".draft"))
        ptx.with_suffix(".draft").rename(ptx)
    return ptx


def link(module: Path, contracts: str, *inputs: str | Path) -> None:
    module.with_suffix(".contract").write_text(contracts)
    done = linker.link(module, *inputs, module.with_suffix(".contract"))
    if done.status != 0:
        raise CorpusError(f"{module.name} does not link:\n{done.stderr}")


def build_file(file: str, cases: list[Case], folder: Path, flags: list[str]) -> None:
    name, _, path = file.partition(":")
    package = next(package for package in CUDA_PACKAGES if package.name == name)
    source = package.root / path
    structs = "".join(f"{text}\n" for text in dict.fromkeys(case.structs for case in cases))
    ours = folder / f"{source.stem}.ferrule.fer"
    contracts = structs + "".join(case.declaration for case in cases)
    link(ours, contracts, source, "--compile-commands", package.compile_commands, *flags)

    # nvcc spells some symbols otherwise. Only the timed kernels are assembled, as it would assemble them.
    ptx = nvcc_ptx(source, package.nvcc_flags(path))
    theirs = {name: symbol for symbol, name in source_names(re.findall(r"\.entry (\w+)", ptx.read_text())).items()}
    entries = {kernel.name: kernel.symbol.partition("__intern__")[0] for kernel in linker.kernels_of(ours)}
    names = source_names(entries.values())
    symbols = {case.name: theirs[names[entries[case.name]]] for case in cases}
    cubin = folder / f"{source.stem}.cubin"
    output_of("ptxas", "-arch", ARCHITECTURE, "--entry", ",".join(symbols.values()), ptx, "-o", cubin)
    contracts = structs + "".join(
        re.sub('from ".*"', f'from "{symbols[case.name]}"', case.declaration) for case in cases
    )
    link(folder / f"{source.stem}.nvcc.fer", contracts, cubin)
    cubin.unlink()
    print(f"{file}: {', '.join(symbols)}", file=sys.stderr)


def build(folder: Path, names: list[str], flags: list[str], jobs: int) -> None:
    """With names, only the files that have those kernels."""
    folder.mkdir(parents=True, exist_ok=True)
    for package in CUDA_PACKAGES:
        package.write_compile_commands()
    files = defaultdict(list)
    for case in read_cases():
        files[case.file].append(case)
    chosen = [file for file, cases in files.items() if not names or any(case.name in names for case in cases)]
    with ThreadPoolExecutor(jobs) as pool:
        for started in [pool.submit(build_file, file, files[file], folder, flags) for file in chosen]:
            started.result()
