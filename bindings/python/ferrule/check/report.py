"""The result of a check: for a terminal, as JSON, and as SARIF."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ferrule.check.checker import VERDICTS, Result, VariantResult
from ferrule.check.findings import Finding, Rule
from ferrule.check.keeping import name_kernels, show_path, write_contracts
from ferrule.check.launches import INDUCTOR, Kernel, Place
from ferrule.check.linker import PROPERTIES

FORMAT = 1
NAME_WIDTH = 56
Json = dict[str, Any]

OF_LAUNCHES = {
    Rule.FAULT: "fault",
    Rule.LEAVES_VIEW: "leaves a view",
    Rule.DEPENDS_ON_DATA: "depends on data",
    Rule.NOT_CHECKED: "not checked",
}


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def printable(text: str) -> str:
    """A path or a name must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def spell_place(place: Place) -> str:
    return f"{show_path(place.file)}:{place.line}"


def spell_finding(finding: Finding, count: int = 1) -> str:
    lines = [f"{spell_place(note.place)}: {note.text}" if note.place else note.text for note in finding.notes]
    lines += [f"in {finding.test}"] * bool(finding.test)
    lines += [f"it is safe with: requires {finding.condition}"] * bool(finding.condition)
    if count > 1 and finding.rule in OF_LAUNCHES:
        lines.append(f"and so in {plural(count - 1, 'other launch')}")
    return "\n  ".join(map(printable, [f"{finding.rule.severity}: {finding.headline}", *lines]))


def state_of_launches(result: Result, kernel: Kernel) -> str:
    rules = {finding.rule for finding in result.findings if finding.kernel == kernel}
    is_proved = all(each.is_proved for variant in result.variants[kernel] for each in variant.results)
    worst = (state for rule, state in OF_LAUNCHES.items() if rule in rules)
    return next(worst, "proved" if is_proved else "no fault found")


def worst_verdicts(variants: Sequence[VariantResult]) -> dict[str, str]:
    """Empty unless each variant has a contract for all sizes."""
    if not all(variant.contract for variant in variants):
        return {}
    return {subject: max((each.verdict(subject) for each in variants), key=VERDICTS.index) for subject in PROPERTIES}


def reasons_for_trust(variants: Sequence[VariantResult]) -> dict[str, Json]:
    bodies = [body for each in variants if each.contract for body in each.contract.outcome.bodies]
    verdicts = [(subject, body["verdicts"][subject]) for body in reversed(bodies) for subject in PROPERTIES]
    return {
        name: {"reason": it["reason"], "location": it["location"]}
        for name, it in verdicts
        if it["verdict"] == "trusted"
    }


def state_of_contracts(variants: Sequence[VariantResult]) -> str:
    verdicts = worst_verdicts([each for each in variants if each.contract] or variants)
    if not verdicts:
        return "no contract"
    trusted = [subject for subject, verdict in verdicts.items() if verdict == "trusted"]
    words = [] if "bounds" in trusted else [max({*verdicts.values()} - {"trusted"}, key=VERDICTS.index)]
    words += [f"{' and '.join(trusted)} trusted"] * bool(trusted)
    words += ["under a condition"] * any(each.contract and each.contract.conditions for each in variants)
    missing = sum(each.contract is None for each in variants)
    return ", ".join(words + [f"no contract for {plural(missing, 'variant')}"] * bool(missing))


def name_in_table(result: Result, kernel: Kernel) -> str:
    """A generated name can fill a line, and is told from others by its end."""
    name, half = kernel.name, NAME_WIDTH // 2
    short = name if len(name) <= NAME_WIDTH else f"{name[: half - 3]}...{name[-half:]}"
    is_ambiguous = any(other.name == name and other.module != kernel.module for other in result.variants)
    return printable(f"{short} ({kernel.module})") if is_ambiguous else short


def table(result: Result) -> str:
    rows = [["kernel", "variants", "launches", "as launched", "for all sizes"]]
    for kernel, variants in result.variants.items():
        counts = str(len(variants)), str(sum(len(each.launches) for each in variants))
        contracts = "generated for its sizes" if kernel.module == INDUCTOR else state_of_contracts(variants)
        rows.append([name_in_table(result, kernel), *counts, state_of_launches(result, kernel), contracts])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    align = [str.ljust, str.rjust, str.rjust, str.ljust, str.ljust]
    lines = [
        "  ".join(pad(cell, width) for pad, cell, width in zip(align, row, widths, strict=True)).rstrip()
        for row in rows
    ]
    return "\n".join(lines)


def overflows(result: Result) -> str:
    """Most kernels have one, so each gets only a line."""
    found = [finding for finding in result.findings if finding.rule is Rule.OVERFLOW]
    lines = {finding.kernel: f"{finding.kernel.name}: {finding.condition}" for finding in reversed(found)}
    heading = "untried: a 32-bit index overflows from about 2^31 elements. These kernels are safe while"
    return "\n  ".join([heading, *reversed(lines.values())]) if lines else ""


def summary(result: Result) -> str:
    launches = sum(len(variant.launches) for variants in result.variants.values() for variant in variants)
    severities = [finding.rule.severity for finding in result.findings if finding.rule is not Rule.OVERFLOW]
    counts = [plural(severities.count(each), each) for each in ("error", "warning")]
    untried = plural(severities.count("untried"), "fault")
    checked = f"{plural(launches, 'launch')} of {plural(len(result.variants), 'kernel')}"
    return f"{checked}: {', '.join(counts)}, {untried} at untried sizes"


def as_text(result: Result) -> str:
    if not result.variants and not result.findings:
        return "no launch of a kernel was recorded"
    # The errors come last, where a terminal leaves them in sight.
    shown = [spell_finding(*item) for item in reversed(result.findings.items()) if item[0].rule is not Rule.OVERFLOW]
    return "\n\n".join(filter(None, [table(result), overflows(result), *shown, summary(result)]))


def place_as_json(place: Place | None) -> Json | None:
    return {"file": place.file, "line": place.line} if place else None


def as_json(result: Result, status: int | None) -> Json:
    named = name_kernels(result)
    kernels = [
        {
            "name": kernel.name,
            "module": kernel.module,
            "language": kernel.language,
            "location": place_as_json(kernel.place),
            "variants": len(variants),
            "launches": sum(len(each.launches) for each in variants),
            "as_launched": state_of_launches(result, kernel),
            "verdicts": worst_verdicts(variants) or None,
            "contracts": "\n".join(
                write_contracts(name, members)
                for name, members in named.items()
                if members[0].draft.first.kernel == kernel
            ),
            "trusted_because": reasons_for_trust(variants),
            "without_contract": [*dict.fromkeys(each.why_none for each in variants if not each.contract)],
        }
        for kernel, variants in result.variants.items()
    ]
    findings = [
        {
            "severity": finding.rule.severity,
            "rule": finding.rule.key,
            "kernel": finding.kernel.name,
            "message": finding.headline,
            "location": place_as_json(finding.place),
            "launched_at": place_as_json(finding.site),
            "test": finding.test or None,
            "condition": finding.condition or None,
            "count": count,
            "notes": [{"location": place_as_json(note.place), "text": note.text} for note in finding.notes],
        }
        for finding, count in result.findings.items()
    ]
    return {"format": FORMAT, "command_status": status, "kernels": kernels, "findings": findings}


def sarif_location(place: Place) -> Json:
    path = show_path(place.file)
    uri = Path(path).as_uri() if os.path.isabs(path) else quote(os.fsencode(path))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": max(place.line, 1)}}}


def as_sarif(result: Result, status: int | None) -> Json:
    def message(text: str) -> Json:
        # Braces are placeholders there, and brackets start a link.
        return {
            "text": text.translate({ord(each): each * 2 for each in "{}"} | {ord(each): f"\\{each}" for each in "[]"})
        }

    results = [
        {
            "ruleId": finding.rule.key,
            "level": {"untried": "note"}.get(finding.rule.severity, finding.rule.severity),
            "message": message(spell_finding(finding).partition(": ")[2]),
            "locations": [sarif_location(finding.place)],
            "relatedLocations": [sarif_location(finding.site) | {"message": message("launched here")}],
        }
        for finding in result.findings
    ]
    rules = [{"id": rule.key, "shortDescription": message(rule.value[1])} for rule in Rule]
    run = {"tool": {"driver": {"name": "Ferrule", "rules": rules}}, "results": results}
    return {"version": "2.1.0", "runs": [run | {"invocations": [{"executionSuccessful": not status}]}]}
