"""Checks a recording. A variant is first proved for all sizes, which settles most of its launches at once."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field

from ferrule.check import linker
from ferrule.check.concrete import LaunchResult, check_launch
from ferrule.check.expressions import Expression, parse, value_of
from ferrule.check.findings import Finding, Rule, of_incident
from ferrule.check.folder import Event, Recording
from ferrule.check.inference.drafts import Draft, draft_variants
from ferrule.check.inference.observations import Observations, group_launches, group_variants
from ferrule.check.inference.refinement import WITHIN_LIMITS, Refined, find_fault, refine
from ferrule.check.inference.sizes import UnexplainedError, infer_sizes
from ferrule.check.launches import INDUCTOR, Incident, Kernel, Launch
from ferrule.check.linker import PROPERTIES
from ferrule.check.untried import find_untried

VERDICTS = ("proved", "guarded", "trusted")


@dataclass
class VariantResult:
    launches: list[Launch]
    results: list[LaunchResult]
    contract: Refined | None = None
    why_none: str = ""

    def verdict(self, subject: str) -> str:
        bodies = self.contract.outcome.bodies if self.contract else []
        return max((str(body["verdicts"][subject]["verdict"]) for body in bodies), key=VERDICTS.index, default="")


@dataclass
class Result:
    variants: dict[Kernel, list[VariantResult]] = field(default_factory=dict)
    findings: dict[Finding, int] = field(default_factory=dict)
    """With the number of launches or variants that have shown each."""

    def has_errors(self) -> bool:
        return any(finding.rule is Rule.FAULT for finding in self.findings)


def is_covered(refined: Refined, values: dict[str, int]) -> bool:
    """Whether the proof for all sizes holds for a launch with these."""
    body = refined.outcome.bodies[0]
    verdicts = [body["verdicts"][subject] for subject in PROPERTIES]
    limits = [parse(part) for limit in body["limits"] for part in limit.split(" && ")]
    return (
        (refined.fault is None or bool(refined.conditions))
        and all(each["verdict"] == "proved" or each["reason"] == WITHIN_LIMITS for each in verdicts)
        and all(limit and value_of(limit, values) for limit in limits)
    )


def check_alone(recording: Recording, launches: list[Launch], why_none: str) -> VariantResult:
    return VariantResult(launches, [check_launch(recording, launch) for launch in launches], why_none=why_none)


def check_variant(recording: Recording, draft: Draft, likely: list[Expression]) -> VariantResult:
    outcome, fault = find_fault(recording, draft)
    refined = Refined(draft, outcome, [], fault)
    if fault is None:
        results = [
            LaunchResult(is_proved=True)
            if is_covered(refined, values) and not launch.overlaps()
            else check_launch(recording, launch)
            for launch, values in zip(draft.launches, draft.values(), strict=True)
        ]
        return VariantResult(draft.launches, results, refined)

    result = check_alone(recording, draft.launches, "a launch has a finding of its own")
    if any(each.finding and each.finding.rule is not Rule.DEPENDS_ON_DATA for each in result.results):
        return result
    if outcome.errors and not linker.is_violation(draft.unit(recording)):
        return VariantResult(
            result.launches, result.results, why_none=f"the linker refuses the guess: {fault.headline}"
        )
    refined = refine(recording, refined, list(likely))
    likely[:] = refined.conditions or likely
    if refined.outcome.errors:
        why_none = f"no simple condition was found that rules this out: {refined.outcome.errors[0].headline}"
        return VariantResult(result.launches, result.results, why_none=why_none)
    return VariantResult(result.launches, result.results, refined)


Task = Callable[[], VariantResult]


def by_variant(launches: Sequence[Launch]) -> list[list[Launch]]:
    return [[launches[at] for at in members] for members in group_variants(launches)]


def plan(recording: Recording, launches: Sequence[Launch]) -> list[Task]:
    """A grid that follows no formula may still be constant in each variant."""
    if launches[0].kernel.module == INDUCTOR:
        # Its sizes are built into the code, and other sizes get another kernel.
        reason = "torch.compile has generated it for these sizes"
        return [functools.partial(check_alone, recording, each, reason) for each in by_variant(launches)]
    seen = Observations(launches)
    try:
        drafts = draft_variants(seen, infer_sizes(seen))
    except UnexplainedError as error:
        reason, variants = str(error), by_variant(launches)
        if len(variants) == 1:
            return [lambda: check_alone(recording, list(launches), reason)]
        return [task for each in variants for task in plan(recording, each)]
    likely: list[Expression] = []
    return [functools.partial(check_variant, recording, draft, likely) for draft in drafts]


def count_findings(findings: Iterable[Finding]) -> dict[Finding, int]:
    first: dict[tuple[object, ...], Finding] = {}
    counts: dict[Finding, int] = {}
    for finding in findings:
        shown = first.setdefault(finding.identity(), finding)
        counts[shown] = counts.get(shown, 0) + 1
    return dict(sorted(counts.items(), key=lambda item: (list(Rule).index(item[0].rule), item[0].kernel)))


def with_incidents(results: Iterable[LaunchResult], events: Sequence[Event]) -> list[Finding]:
    findings = [each.finding for each in results if each.finding]
    # The CPU device has also stopped the accesses that the proofs have found.
    explained = {(each.kernel, each.site) for each in findings if each.rule is Rule.FAULT}
    incidents = [event for event in events if isinstance(event, Incident)]
    return findings + [
        of_incident(it) for it in incidents if it.kind != "fault" or (it.kernel, it.site) not in explained
    ]


def check_as_launched(recording: Recording, events: Sequence[Event]) -> dict[Finding, int]:
    launches = dict.fromkeys(event for event in events if isinstance(event, Launch))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return count_findings(with_incidents(pool.map(functools.partial(check_launch, recording), launches), events))


def check(recording: Recording, events: Sequence[Event], progress: Callable[[int, int], None]) -> Result:
    launches = [*dict.fromkeys(event for event in events if isinstance(event, Launch))]
    tasks = [task for group in group_launches(launches) for task in plan(recording, group)]
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        started = [pool.submit(task) for task in tasks]
        for done, _ in enumerate(as_completed(started), 1):
            progress(done, len(tasks))
    finally:
        pool.shutdown(cancel_futures=True)
    variants = [each.result() for each in started]

    result = Result()
    for variant in sorted(variants, key=lambda each: each.launches[0].kernel):
        result.variants.setdefault(variant.launches[0].kernel, []).append(variant)
    findings = with_incidents([each for variant in variants for each in variant.results], events)
    findings += [each for variant in variants if variant.contract for each in find_untried(variant.contract)]
    result.findings = count_findings(findings)
    return result
