"""Proves one launch, with the sizes that it had."""

import re
from dataclasses import dataclass

from ferrule.check import linker, units
from ferrule.check.findings import Finding, Rule, describe_launch
from ferrule.check.folder import Recording
from ferrule.check.launches import Launch
from ferrule.check.linker import PROPERTIES, Diagnostic, Note, Outcome


@dataclass
class LaunchResult:
    is_proved: bool = False
    finding: Finding | None = None


def needs_only_data(warning: Diagnostic) -> bool:
    """The index is out of bounds whatever the data, which decides only whether the access is made."""
    return re.search(r" index -?\d+ of .*, for some contents of ", warning.headline) is not None


def own_notes(diagnostic: Diagnostic) -> tuple[Note, ...]:
    """Without those that quote or advise on the contract, which the user has not written."""
    return tuple(note for note in diagnostic.notes if note.place is not None)


def is_in_bounds(recording: Recording, launch: Launch) -> bool:
    outcome = linker.inspect(units.in_views(recording, launch), is_guarded=False)
    return not outcome.errors and outcome.bodies[0]["verdicts"]["bounds"]["verdict"] == "proved"


def found(launch: Launch, rule: Rule, diagnostic: Diagnostic, suffix: str = "") -> LaunchResult:
    notes = own_notes(diagnostic) + describe_launch(launch)
    return LaunchResult(
        False, Finding(rule, launch.kernel, diagnostic.headline + suffix, notes, launch.site, launch.test)
    )


def not_checked(launch: Launch, reason: str) -> LaunchResult:
    return found(launch, Rule.NOT_CHECKED, Diagnostic(f"'{launch.kernel.name}' cannot be checked: {reason}"))


def is_proved(outcome: Outcome) -> bool:
    return not outcome.errors and all(outcome.bodies[0]["verdicts"][each]["verdict"] == "proved" for each in PROPERTIES)


def check_overlaps(recording: Recording, launch: Launch, in_views: Outcome) -> LaunchResult:
    """The proof `in_views` has taken the arrays to be disjoint. If one that overlaps is written, the races are looked
    for again with each allocation as one array."""
    only_read = {each["name"] for each in in_views.bodies[0]["parameters"] if each.get("access") == "read"}
    pairs = [(a, b) for a, b in launch.overlaps() if not {a.name, b.name} <= only_read]
    if not pairs:
        return LaunchResult(is_proved(in_views))
    overlap = f"'{pairs[0][0].name}' and '{pairs[0][1].name}' overlap"
    is_placed = all(a.storage == b.storage and not a.block_shape and not b.block_shape for a, b in pairs)
    if is_placed and (wider := units.in_storages(recording, launch)):
        outcome = linker.inspect(wider, is_guarded=False)
        if not outcome.errors:
            return LaunchResult(is_proved(in_views) and is_proved(outcome))
        if " has a race " in outcome.errors[0].headline:
            return found(launch, Rule.FAULT, outcome.errors[0], f", where {overlap}")
    return not_checked(launch, f"{overlap}, and are not the very same array")


def check_launch(recording: Recording, launch: Launch) -> LaunchResult:
    unit = units.in_views(recording, launch)
    outcome = linker.inspect(unit, is_guarded=False)
    if not outcome.errors:
        if warning := next(filter(needs_only_data, outcome.warnings), None):
            return found(launch, Rule.DEPENDS_ON_DATA, warning)
        return check_overlaps(recording, launch, outcome)
    error = outcome.errors[0]
    if not linker.is_violation(unit):
        return not_checked(launch, error.headline)
    wider = None if all(array.fills_storage() for array in launch.arrays) else units.in_storages(recording, launch)
    if wider is None:
        return found(launch, Rule.FAULT, error)
    errors = linker.inspect(wider, is_guarded=False).errors
    if not errors:
        suffix = "; that is outside the view, but no access was found to leave its storage"
        return found(launch, Rule.LEAVES_VIEW, error, suffix)
    is_elsewhere = errors[0].place != error.place and linker.is_violation(wider)
    return found(launch, Rule.FAULT, errors[0] if is_elsewhere else error)
