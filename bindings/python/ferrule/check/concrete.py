"""Proves one launch, with the sizes that it had."""

import re
from dataclasses import dataclass

from ferrule.check import linker, units
from ferrule.check.findings import Finding, Rule, describe_launch
from ferrule.check.folder import Recording
from ferrule.check.launches import Launch
from ferrule.check.linker import PROPERTIES, Diagnostic, Note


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


def check_launch(recording: Recording, launch: Launch) -> LaunchResult:
    def found(rule: Rule, diagnostic: Diagnostic, suffix: str = "") -> LaunchResult:
        notes = own_notes(diagnostic) + describe_launch(launch)
        return LaunchResult(
            False, Finding(rule, launch.kernel, diagnostic.headline + suffix, notes, launch.site, launch.test)
        )

    unit = units.in_views(recording, launch)
    outcome = linker.inspect(unit, is_guarded=False)
    if not outcome.errors:
        if warning := next(filter(needs_only_data, outcome.warnings), None):
            return found(Rule.DEPENDS_ON_DATA, warning)
        return LaunchResult(all(outcome.bodies[0]["verdicts"][each]["verdict"] == "proved" for each in PROPERTIES))
    error = outcome.errors[0]
    if not linker.is_violation(unit):
        return found(Rule.NOT_CHECKED, Diagnostic(f"'{launch.kernel.name}' cannot be checked: {error.headline}"))
    # Only a kernel whose recipe has a step for each array can be given the allocation in place of the view.
    gets_addresses = all(array.name in launch.code.recipe or array.block_shape for array in launch.arrays)
    if not gets_addresses or all(array.fills_storage() for array in launch.arrays):
        return found(Rule.FAULT, error)
    wider = units.in_storages(recording, launch)
    errors = linker.inspect(wider, is_guarded=False).errors
    if not errors:
        return found(
            Rule.LEAVES_VIEW, error, "; that is outside the view, but no access was found to leave its storage"
        )
    return found(Rule.FAULT, errors[0] if errors[0].place != error.place and linker.is_violation(wider) else error)
