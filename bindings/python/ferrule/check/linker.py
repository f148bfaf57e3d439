"""Runs the `ferrule` command on units."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ferrule._errors import Error, LinkError
from ferrule._files import command
from ferrule.check.folder import VARIABLE
from ferrule.check.launches import Place
from ferrule.check.units import Unit

CONTRACTS = "recorded.contract"
PROPERTIES = ("access", "barriers", "bounds", "races", "initialisation")


@dataclass(frozen=True)
class Note:
    place: Place | None
    text: str


@dataclass(frozen=True)
class Diagnostic:
    headline: str
    notes: tuple[Note, ...] = ()

    @property
    def place(self) -> Place | None:
        return next((note.place for note in self.notes if note.place), None)

    def sizes(self) -> dict[str, int]:
        """Of a counterexample."""
        listings = [note.text.removeprefix("with ") for note in self.notes if note.text.startswith("with ")]
        pairs = [part.rpartition(" = ") for listing in listings for part in listing.split(", ")]
        return {name: int(value) for name, _, value in pairs if value.removeprefix("-").isdecimal()}


@dataclass
class Outcome:
    errors: list[Diagnostic]
    warnings: list[Diagnostic]
    bodies: list[dict[str, Any]]
    """As `ferrule inspect --json` gives them: the kernel's, and that for the launches past its limits."""


def read_place(location: dict[str, Any] | None) -> Place | None:
    """A place in the files that were written for the linker means nothing to the user."""
    is_ours = not location or location["file"] == CONTRACTS or location["file"].endswith(".recorded.ptx")
    return Place(location["file"], location["line"]) if location and not is_ours else None


def run(units: Sequence[Unit], *words: str) -> tuple[Outcome, bytes]:
    with tempfile.TemporaryDirectory(prefix="ferrule-") as folder:
        files = {f"{number}.recorded.ptx": unit.ptx for number, unit in enumerate(units)}
        files[CONTRACTS] = "\n".join(unit.contract for unit in units)
        for name, text in files.items():
            Path(folder, name).write_text(text)
        done = subprocess.run(
            [command(), *words, *files, "--arch", units[0].architecture, "--json-diagnostics"],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name != VARIABLE},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    outcome = Outcome([], [], [])
    for line in done.stderr.splitlines():
        found = json.loads(line) if line.startswith(b"{") else None
        if found is not None:
            notes = [Note(read_place(note["location"]), note["text"]) for note in found["notes"]]
            diagnostic = Diagnostic(found["headline"], tuple(notes))
            (outcome.errors if found["severity"] == "error" else outcome.warnings).append(diagnostic)
    if done.returncode == 2:
        raise Error(outcome.errors[0].headline if outcome.errors else os.fsdecode(done.stderr).strip())
    if done.returncode != 0 and not outcome.errors:
        outcome.errors.append(Diagnostic(f"the linker ended with status {done.returncode}"))
    return outcome, done.stdout


def inspect(unit: Unit, is_guarded: bool) -> Outcome:
    outcome, printed = run([unit], "inspect", "--json", *["--no-guard"] * (not is_guarded))
    if not outcome.errors:
        functions = json.loads(printed)["functions"]
        outcome.bodies = next(each["bodies"] for each in functions if f"kernel {each['name']}(" in unit.contract)
    return outcome


def is_violation(unit: Unit) -> bool:
    """Of a unit that was refused: whether that is for what its code does, and not for what the linker cannot read."""
    excuses = "".join(f'  trust {subject} "it was refused"\n' for subject in PROPERTIES)
    return not inspect(replace(unit, contract=unit.contract + excuses), is_guarded=False).errors


def link(units: Sequence[Unit], module: Path, is_guarded: bool = True) -> None:
    outcome, _ = run(units, "link", "-o", str(module.absolute()), *["--no-guard"] * (not is_guarded))
    if outcome.errors:
        raise LinkError("\n  ".join([outcome.errors[0].headline, *(note.text for note in outcome.errors[0].notes)]))
