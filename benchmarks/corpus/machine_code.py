"""Measures kernels' machine code: nvcc's from a source file, and Ferrule's from its PTX."""

import functools
import hashlib
import json
import re
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from . import ARCHITECTURE, ROOT, CorpusError
from .programs import output_of, run
from .results import Resources

INSTRUCTION_BYTES = 16


@dataclass(frozen=True)
class NvccResult:
    error: str  # empty if it compiled the file
    seconds: float
    kernels: dict[str, Resources]  # by symbol


def parse_resources(ptxas_log: str, sections: str) -> dict[str, Resources]:
    """Joins the output of `ptxas -v` with that of `readelf --section-headers --wide`."""
    sizes = dict(re.findall(r"\] \.text\.(\S+) +PROGBITS +\w+ +\w+ +(\w+)", sections))
    kernels = {}
    for part in ptxas_log.split("Compiling entry function '")[1:]:
        symbol = part.partition("'")[0]
        # The functions that the kernel calls have lines of the same form.
        frame = re.search(
            rf"for {re.escape(symbol)}\s+(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads",
            part,
        )
        registers = re.search(r"Used (\d+) registers", part)
        if frame is None or registers is None or symbol not in sizes:
            raise CorpusError(f"cannot read what ptxas reports of {symbol}")
        stack, stores, loads = map(int, frame.groups())
        kernels[symbol] = Resources(
            int(registers[1]), stack, stores + loads, int(sizes[symbol], 16) // INSTRUCTION_BYTES
        )
    return kernels


def read_resources(ptxas_log: str, cubin: Path) -> dict[str, Resources]:
    return parse_resources(ptxas_log, output_of("readelf", "--section-headers", "--wide", cubin))


def assemble(ptx: str, folder: Path) -> dict[str, Resources]:
    """The PTX of a module can be that of several images, each of which starts with its version."""
    kernels: dict[str, Resources] = {}
    for image in re.split(r"^(?=\.version )", ptx, flags=re.MULTILINE)[1:]:
        (folder / "image.ptx").write_text(image)
        done = run("ptxas", "-v", "-arch", ARCHITECTURE, folder / "image.ptx", "-o", folder / "image.cubin")
        if done.status != 0:
            raise CorpusError(f"ptxas refuses the PTX of a module that linked: {done.first_error()}")
        kernels |= read_resources(done.stderr, folder / "image.cubin")
    return kernels


@functools.cache
def nvcc_version() -> str:
    return output_of("nvcc", "--version")


def compile_with_nvcc(source: Path, flags: list[str]) -> NvccResult:
    """Cached on disk. The paths in the key hold the versions of the packages."""
    key = hashlib.sha256(repr((nvcc_version(), str(source), flags)).encode()).hexdigest()
    entry = ROOT / "nvcc" / f"{source.stem}-{key[:16]}.json"
    if entry.exists():
        known = json.loads(entry.read_text())
        kernels = {symbol: Resources(**values) for symbol, values in known["kernels"].items()}
        return NvccResult(known["error"], known["seconds"], kernels)

    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        cubin, draft = Path(scratch, "out.cubin"), Path(scratch, "entry.json")
        done = run("nvcc", *flags, "-cubin", "-Xptxas=-v", source, "-o", cubin)
        # An interrupted compiler has not refused the file, and must not take it out of the count.
        if done.status < 0 or 128 < done.status < 255 or "died due to signal" in done.stderr:
            raise CorpusError(f"nvcc did not finish {source}: {done.first_error()}")
        if done.status == 0:
            result = NvccResult("", done.seconds, read_resources(done.stderr, cubin))
        else:
            result = NvccResult(done.first_error(), done.seconds, {})
        draft.write_text(json.dumps(asdict(result)))
        draft.rename(entry)
    return result


def source_names(symbols: Iterable[str]) -> dict[str, str]:
    """For each symbol, a name on which Clang and nvcc agree.

    Their symbols differ for a static kernel, which Clang marks with an L, and in an anonymous namespace, which nvcc
    names after the file. Demangling removes both differences. Clang also ends such a symbol with a hash of its file.
    """
    symbols = list(symbols)
    plain = [re.sub(r"__(intern|static|anon)__[0-9a-f]+$", "", symbol) for symbol in symbols]
    names: list[str] = []
    for start in range(0, len(symbols), 100):  # to keep the command line short
        names += output_of("llvm-cxxfilt-22", *plain[start : start + 100]).splitlines()
    # What the two spell differently: nvcc's namespace for what is private to a file, the condition of a return type,
    # and the parameters of a function that is a template's argument.
    differences = re.compile(r"_INTERNAL_\w+::|^std::enable_if<.*>::type |(?<=\w)\([^()]*\)(?=[,>])")
    return {symbol: differences.sub("", name) for symbol, name in zip(symbols, names, strict=True)}
