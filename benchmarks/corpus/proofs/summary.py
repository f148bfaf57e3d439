"""The tables that a run prints, in Markdown."""

import statistics
from collections import Counter

from ..report import COMMONEST_REASONS, general_reason, markdown, share
from .measurement import Measurement
from .sample import Kernel


def column(measurements: list[Measurement], skipped: int) -> dict[str, object]:
    """A kernel that is refused counts against both shares."""
    linked = [each for each in measurements if not each.error]
    seconds = [each.proof_seconds for each in linked if each.proof_seconds is not None]
    bounds = Counter(each.verdicts["bounds"] for each in linked)
    return {
        "kernels": len(measurements),
        "skipped, and not among those": skipped,
        "**bounds proved or guarded**": share(bounds["proved"] + bounds["guarded"], len(measurements)),
        "of those, proved": bounds["proved"],
        "**nothing trusted**": share(sum(not each.reasons for each in linked), len(measurements)),
        "nothing trusted within its launch limits": share(
            sum(not each.reasons or each.trusts_only_past_limits for each in linked), len(measurements)
        ),
        "refused with an error": len(measurements) - len(linked),
        "seconds of a proof: median": f"{statistics.median(seconds):.2f}" if seconds else "-",
        "seconds of a proof: longest": f"{max(seconds):.2f}" if seconds else "-",
    }


def table(architecture: str, measurements: list[Measurement], skipped: list[Kernel]) -> str:
    measured = [each for each in measurements if each.architecture == architecture]
    columns = {
        group: column([each for each in measured if each.group == group], sum(each.group == group for each in skipped))
        for group in dict.fromkeys(each.group for each in measured)
    }
    columns["all"] = column(measured, len(skipped))
    rows = [[label, *(each[label] for each in columns.values())] for label in columns["all"]]
    return markdown([[architecture, *columns], *rows])


def reasons_table(architectures: list[str], measurements: list[Measurement]) -> str:
    """Counts kernels, each once for a reason even if that spoils several of its properties."""
    counts = Counter(
        (reason, each.architecture)
        for each in measurements
        for reason in set(map(general_reason, each.reasons.values()))
    )
    rows = {reason: [counts[reason, architecture] for architecture in architectures] for reason, _ in counts}
    commonest = sorted(rows, key=lambda reason: (-sum(rows[reason]), reason))[:COMMONEST_REASONS]
    return markdown([["trusted because", *architectures], *([reason, *rows[reason]] for reason in commonest)])


def summary(measurements: list[Measurement], skipped: list[Kernel]) -> str:
    architectures = sorted({each.architecture for each in measurements})
    parts = [table(architecture, measurements, skipped) for architecture in architectures]
    if any(each.reasons for each in measurements):
        parts.append(reasons_table(architectures, measurements))
    if errors := [
        [f"{each.package}:{each.kernel}", each.architecture, each.error] for each in measurements if each.error
    ]:
        parts.append(markdown([["refused", "for", "error"], *errors]))
    if skipped:
        rows = [[f"{each.package.name}:{each.name}", each.why_skipped] for each in skipped]
        parts.append(markdown([["skipped", "because"], *rows]))
    return "\n\n".join(parts)


def progress(measurement: Measurement) -> str:
    place = f"{measurement.package}:{measurement.kernel}, {measurement.architecture}"
    if measurement.error:
        return f"{place}: {measurement.error}"
    head = f"{place}: bounds {measurement.verdicts['bounds']}, {measurement.proof_seconds:.2f} s"
    return "\n".join([head, *(f"  {name} trusted: {reason}" for name, reason in measurement.reasons.items())])
