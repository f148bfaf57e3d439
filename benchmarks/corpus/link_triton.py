"""Links one module of a Triton package, under the contracts of its recorded launches.

One faulty kernel fails a whole link, so the link is repeated until it succeeds. A kernel that an error names gets
`trust` clauses, which make the linker accept a fault that it has shown. If the kernel then links, its error was such a
violation. If it is named again, Ferrule cannot take it, and it is left out. So no wording of an error is relied on.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from . import linker
from .programs import Finished
from .results import FileResult, KernelResult, Outcome
from .triton_packages import TritonPackage

TRUST = "".join(f'  trust {name} "reported by an earlier link"\n' for name in ("access", "barriers", "bounds", "races"))


def errors_by_kernel(diagnostics: str, kernels: Iterable[str]) -> dict[str, str]:
    """The first error that names each kernel, with its indented notes."""
    errors = re.findall(r"^(?=\S).*?\berror: .*(?:\n[ \t].*)*", diagnostics, re.MULTILINE)
    # A word beside a slash or a dot is part of a path.
    named = {name: [error for error in errors if re.search(rf"(?<![\w/]){name}(?![\w/.])", error)] for name in kernels}
    return {name: found[0] for name, found in named.items() if found}


def link_kernels(
    contracts: dict[str, str], link: Callable[[str], Finished], inspect: Callable[[], list[KernelResult]]
) -> list[KernelResult]:
    """`link` takes the text of a file of contracts, and `inspect` reads the module that it made."""
    remaining = dict(contracts)
    suspects: dict[str, str] = {}
    results = []
    while remaining:
        done = link("\n".join(text + TRUST * (name in suspects) for name, text in remaining.items()))
        if done.status == 0:
            results += [kernel for kernel in inspect() if kernel.name not in suspects]
            return results + [
                KernelResult(name, Outcome.VIOLATION, suspects[name]) for name in remaining if name in suspects
            ]
        errors = errors_by_kernel(done.stderr, remaining)
        if not errors and len(remaining) > 1:
            # A crash names nobody.
            return results + [
                kernel for name in remaining for kernel in link_kernels({name: remaining[name]}, link, inspect)
            ]
        for name, error in (errors or dict.fromkeys(remaining, done.first_error())).items():
            if name in suspects:
                results.append(KernelResult(name, Outcome.REFUSED, error))
                del remaining[name]
            else:
                suspects[name] = error
    return results


def link_triton_module(package: TritonPackage, name: str, scratch: Path) -> FileResult:
    module, contracts = scratch / "module.fer", scratch / "launches.contract"
    seconds = []

    def link(text: str) -> Finished:
        contracts.write_text(text)
        done = linker.link(module, f"py:{name}", contracts, cwd=package.root)
        seconds.append(done.seconds)
        return done

    launches = package.launches()[name]
    written = {launch.kernel: launch.contract for launch in launches if launch.contract}
    kernels = link_kernels(written, link, lambda: linker.kernels_of(module))
    kernels += [
        KernelResult(launch.kernel, Outcome.REFUSED, launch.error) for launch in launches if not launch.contract
    ]
    kernels.sort(key=lambda kernel: kernel.name)
    outcomes = {kernel.outcome for kernel in kernels}
    worst = next(outcome for outcome in (Outcome.REFUSED, Outcome.VIOLATION, Outcome.LINKED) if outcome in outcomes)
    return FileResult(name, worst, sum(seconds), kernels=kernels)
