"""The programs, and how `ferrule check` records and checks each."""

import json
import os
import shutil
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import CorpusError, linker
from ..programs import run
from ..triton_packages import TRITON_PACKAGES
from . import FOLDER

HERE = Path(__file__).parent
LIGER, FLA = TRITON_PACKAGES
SETTINGS = tomllib.loads((HERE / "liger.toml").read_text())
FLA_OPERATORS = (
    "simple_gla:fused_recurrent_simple_gla",
    "gla:fused_recurrent_gla",
    "delta_rule:fused_recurrent_delta_rule",
    "hgrn:chunk_hgrn",
    "retention:parallel_retention",
)

Report = dict[str, Any]
"""As `ferrule check --json` writes it, with how the program has ended as "program"."""


@dataclass(frozen=True)
class Program:
    name: str
    arguments: tuple[str | Path, ...]
    """Of Python."""
    imports_from: Path
    cwd: Path = HERE

    def environment(self) -> dict[str, str]:
        folders = [str(self.imports_from), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {"PYTHONPATH": os.pathsep.join(folders), "PYTHONDONTWRITEBYTECODE": ""}

    @property
    def recording(self) -> Path:
        return FOLDER / f"{self.name}.recording"

    def record(self) -> None:
        shutil.rmtree(self.recording, ignore_errors=True)
        command = linker.program(), "check", "--record", self.recording, "--", sys.executable, *self.arguments
        done = run(*command, cwd=self.cwd, environment=self.environment())
        (self.recording / "output").write_text(done.stdout + done.stderr)
        (self.recording / "status").write_text("fails" if done.status else "passes")

    def check(self, *flags: str | Path) -> Report:
        path = FOLDER / f"{self.name}.json"
        path.unlink(missing_ok=True)
        done = run(linker.program(), "check", "--from", self.recording, "--json", path, *flags, cwd=self.cwd)
        path.with_suffix(".log").write_text(done.stdout + done.stderr)
        if not path.exists():
            raise CorpusError(f"could not check {self.name}: {done.first_error()}")
        print(f"{self.name}: {done.stdout.splitlines()[-1]}", file=sys.stderr)
        report: Report = json.loads(path.read_text())
        status = self.recording / "status"
        return report | {"program": status.read_text() if status.exists() else "was stopped"}


def liger_tests(operator: str, name: str = "", source: Path | None = None) -> Program:
    source = source or LIGER.root
    tests = f"test/transformers/test_{operator}.py"
    options = "-q", "-o", "log_cli=false", "-o", f"pythonpath={source} .", "-k", SETTINGS["selection"]
    return Program(name or operator, ("-m", "pytest", tests, *options), source, LIGER.root.parent)


def with_bug(number: int) -> Program:
    """The tests run on a copy of the package."""
    bug, name = SETTINGS["bugs"][number], f"bug-{number + 1}"
    shutil.copytree(LIGER.root, FOLDER / name, dirs_exist_ok=True)
    path = FOLDER / name / f"liger_kernel/ops/{bug['operator']}.py"
    if bug["old"] not in (text := path.read_text()):
        raise CorpusError(f"{path} has no {bug['old']!r}")
    path.write_text(text.replace(bug["old"], bug["new"], 1))
    return liger_tests(bug["operator"], name, FOLDER / name)


def other_programs() -> list[Program]:
    script = HERE / "programs/fla_operator.py"
    operators = [Program(each.partition(":")[2], (script, each), FLA.root) for each in FLA_OPERATORS]
    return [Program("compiled_block", (HERE / "programs/compiled_block.py",), HERE), *operators]
