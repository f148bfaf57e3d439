"""The tables that a run prints, in Markdown."""

import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from .results import KernelResult, Outcome, PackageResult, Resources

COMMONEST_REASONS = 10
WORST_KERNELS = 8
VIA_NVCC = "CUDA C++ via nvcc"


def markdown(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the heading."""
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def share(part: int, whole: int) -> str:
    """Rounds down, so that only all is 100%."""
    return f"{part:,} ({100 * part // whole}%)" if whole else "-"


def general_reason(reason: str) -> str:
    """Takes out the names and numbers that make one cause look like many. An instruction keeps its opcode."""
    reason = reason.partition("; ")[0]  # a counterexample and advice follow
    reason = re.sub(r"(?<!\w)'(?:([a-z]\w*)\.\w)?[^']*'", lambda quoted: f"'{quoted[1] or '...'}'", reason)
    return re.sub(r"(?<![\w.])-?\d+\b", "N", reason)


def reasons_of(package: PackageResult) -> Counter[str]:
    """Counts kernels, each once for a reason even if that spoils several of its properties."""
    kernels = package.kernels(Outcome.LINKED)
    return Counter(reason for kernel in kernels for reason in sorted(set(map(general_reason, kernel.reasons.values()))))


def commonest_reasons(packages: list[PackageResult]) -> list[str]:
    """Each package has the same weight. Otherwise the thousands of instances of a few templates would decide."""
    weights: dict[str, float] = {}
    for package in packages:
        kernels = len(package.kernels(Outcome.LINKED))
        for reason, count in reasons_of(package).items():
            weights[reason] = weights.get(reason, 0) + count / kernels
    return sorted(weights, key=lambda reason: (-weights[reason], reason))[:COMMONEST_REASONS]


def summary_column(package: PackageResult, properties: list[str], reasons: list[str]) -> dict[str, object]:
    is_triton = package.kernels_in_package is not None
    files = Counter(file.outcome for file in package.files)
    linked = package.kernels(Outcome.LINKED)
    tried = sum(len(file.kernels) for file in package.files)
    seconds = [file.seconds for file in package.files if file.outcome == Outcome.LINKED]

    def of_triton(value: object) -> object:
        return value if is_triton else "-"

    def of_cuda(value: object) -> object:
        return "-" if is_triton else value

    def having(verdict: str, name: str) -> int:
        return sum(kernel.verdicts[name] == verdict for kernel in linked)

    counts = reasons_of(package)
    return {
        "version": package.version,
        "kernels with a recorded launch": of_triton(f"{package.kernels_recorded} of {package.kernels_in_package}"),
        "files in this run": f"{len(package.files)} of {package.files_in_package}",
        "refused by nvcc too, and not counted": of_cuda(files[Outcome.NOT_FOR_NVCC]),
        "**files that link**": share(files[Outcome.LINKED], len(package.files) - files[Outcome.NOT_FOR_NVCC]),
        "of those, through nvcc's PTX": of_cuda(
            sum(any(kernel.language == VIA_NVCC for kernel in file.kernels) for file in package.files)
        ),
        "**kernels that link**": share(len(linked), tried) if is_triton else f"{len(linked):,}",
        "kernels refused for a violation": of_triton(len(package.kernels(Outcome.VIOLATION))),
        "kernels refused otherwise": of_triton(len(package.kernels(Outcome.REFUSED))),
        "**kernels with nothing trusted**": share(sum(not kernel.reasons for kernel in linked), len(linked)),
        **{
            f"{name}: proved / guarded / trusted": " / ".join(
                f"{having(v, name):,}" for v in ("proved", "guarded", "trusted")
            )
            for name in properties
        },
        **{f"trusted: {reason}": f"{counts[reason]:,}" for reason in reasons},
        "processor seconds to link a file: median / longest": (
            f"{statistics.median(seconds):.1f} / {max(seconds):.1f}" if seconds else "-"
        ),
        "processor seconds of all links": f"{sum(file.seconds for file in package.files):,.0f}",
    }


def summary(packages: list[PackageResult]) -> str:
    kernels = [kernel for package in packages for kernel in package.kernels(Outcome.LINKED)]
    properties = list(kernels[0].verdicts) if kernels else []
    reasons = commonest_reasons(packages)
    columns = [summary_column(package, properties, reasons) for package in packages]
    rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
    return markdown([["", *(package.name for package in packages)], *rows])


def refusals(packages: list[PackageResult]) -> Iterator[str]:
    for package in packages:
        for file in package.files:
            for error, outcome in [
                (file.error, file.outcome),
                *((kernel.error, kernel.outcome) for kernel in file.kernels),
            ]:
                if error:
                    yield f"{package.name}:{file.file}: {outcome}: {error.splitlines()[0][:200]}"


Pair = tuple[str, Resources, Resources]  # where the kernel is, Ferrule's code and nvcc's


def comparison_column(kernels: list[KernelResult]) -> dict[str, object]:
    pairs = [(k.resources, k.nvcc_resources) for k in kernels if k.resources and k.nvcc_resources]

    def mean_ratio(measure: Callable[[Resources], int]) -> str:
        ratios = [measure(ours) / measure(theirs) for ours, theirs in pairs]
        return f"{statistics.geometric_mean(ratios):.3f}" if ratios else "-"

    def totals(measure: Callable[[Resources], int]) -> str:
        return " / ".join(f"{sum(measure(pair[side]) for pair in pairs):,}" for side in (0, 1))

    def more_and_less(measure: Callable[[Resources], int]) -> str:
        differences = [measure(ours) - measure(theirs) for ours, theirs in pairs]
        return f"{sum(each > 0 for each in differences):,} / {sum(each < 0 for each in differences):,}"

    return {
        "kernels that nvcc has too": f"{len(pairs):,} of {len(kernels):,}",
        "registers over nvcc's, geometric mean": mean_ratio(lambda code: code.registers),
        "instructions over nvcc's, geometric mean": mean_ratio(lambda code: code.instructions),
        "instructions in all: Ferrule / nvcc": totals(lambda code: code.instructions),
        # Most kernels have no local memory, so there is no ratio to take.
        "kernels with more / less local memory": more_and_less(lambda code: code.stack_bytes),
        "bytes of local memory in all: Ferrule / nvcc": totals(lambda code: code.stack_bytes),
        "kernels with more / fewer spills": more_and_less(lambda code: code.spill_bytes),
        "bytes of spills in all: Ferrule / nvcc": totals(lambda code: code.spill_bytes),
    }


def worst_kernels(pairs: list[Pair], title: str, excess: Callable[[Resources, Resources], float]) -> str:
    """At most one kernel of a file, since the instances of one template tend to share a fault."""
    worst: dict[str, Pair] = {}
    for pair in sorted(pairs, key=lambda pair: -excess(*pair[1:])):
        if excess(*pair[1:]) > 0:
            worst.setdefault(pair[0].partition(" ")[0], pair)
    rows = [
        [place, *(f"{value:,} / {vars(theirs)[name]:,}" for name, value in vars(ours).items())]
        for place, ours, theirs in list(worst.values())[:WORST_KERNELS]
    ]
    if not rows:
        return f"No kernel is worse than nvcc's in {title}."
    return markdown(
        [[f"worst in {title}: Ferrule / nvcc", "registers", "local bytes", "spilled bytes", "instructions"], *rows]
    )


def against_nvcc(packages: list[PackageResult]) -> str:
    groups: dict[str, list[KernelResult]] = {}
    pairs: list[Pair] = []
    for package in packages:
        for file in package.files:
            for kernel in file.kernels:
                groups.setdefault(package.name + " via nvcc" * (kernel.language == VIA_NVCC), []).append(kernel)
                if kernel.resources and kernel.nvcc_resources:
                    place = f"{package.name}:{file.file} {kernel.symbol[:80]}"
                    pairs.append((place, kernel.resources, kernel.nvcc_resources))
    if not groups:
        return "No kernel linked, so there is nothing to compare with nvcc."
    columns = [comparison_column(kernels) for kernels in groups.values()]
    tables = [
        markdown([["", *groups], *([label, *(column[label] for column in columns)] for label in columns[0])]),
        worst_kernels(pairs, "local memory", lambda ours, theirs: ours.stack_bytes - theirs.stack_bytes),
        worst_kernels(pairs, "registers", lambda ours, theirs: ours.registers / theirs.registers - 1),
        worst_kernels(pairs, "instructions", lambda ours, theirs: ours.instructions / theirs.instructions - 1),
    ]
    return "\n\n".join(tables)


def changes(before: list[PackageResult], after: list[PackageResult]) -> Iterator[str]:
    """What differs in the files that both runs linked."""
    earlier = {(package.name, file.file): file for package in before for file in package.files}
    for package in after:
        for file in package.files:
            if (old := earlier.get((package.name, file.file))) is None:
                continue
            place = f"{package.name}:{file.file}"
            if old.outcome != file.outcome:
                yield f"{place}: {old.outcome} -> {file.outcome}"
            old_kernels = {kernel.name: kernel for kernel in old.kernels}
            moves: Counter[str] = Counter()
            for kernel in file.kernels:
                was = old_kernels.pop(kernel.name, None)
                if was is None or was.outcome != kernel.outcome:
                    moves[f"{was.outcome if was else 'absent'} -> {kernel.outcome}"] += 1
                    continue
                for name, verdict in kernel.verdicts.items():
                    if was.verdicts.get(name) != verdict:
                        moves[f"{name} {was.verdicts.get(name)} -> {verdict}"] += 1
            moves.update(f"{kernel.outcome} -> absent" for kernel in old_kernels.values())
            yield from (f"{place}: {move}, in {count} kernel{'s' * (count != 1)}" for move, count in moves.items())
