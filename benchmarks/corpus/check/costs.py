"""Times a training step of Liger's operators under Triton, while it is recorded, and from its module."""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from .. import CorpusError, linker
from ..programs import run
from ..report import markdown
from . import FOLDER
from .runs import HERE, LIGER, Program

ROUNDS = 3


def step(*module: Path) -> Program:
    return Program("step", (HERE / "programs/liger_step.py", FOLDER / "times.json", *module), LIGER.root)


def time_step(cache: Path, *module: Path, is_recorded: bool = False) -> dict[str, Any]:
    program = step(*module)
    with tempfile.TemporaryDirectory() as recording:
        recorder = [linker.program(), "check", "--record", recording, "--"] * is_recorded
        environment = program.environment() | {"TRITON_CACHE_DIR": str(cache)}
        done = run(*recorder, sys.executable, *program.arguments, environment=environment)
    if done.status != 0:
        raise CorpusError(f"the step has failed: {done.first_error()}")
    return {**json.loads((FOLDER / "times.json").read_text()), "process": done.seconds}


def measure() -> str:
    module = FOLDER / "step.fer"
    step().record()
    step().check("-o", module)
    with tempfile.TemporaryDirectory() as folder:
        jit, unused = Path(folder, "jit"), Path(folder, "unused")
        cold, served = time_step(jit), time_step(unused, module)
        pairs = [(time_step(jit), time_step(jit, is_recorded=True)) for _ in range(ROUNDS)]

    def row(label: str, theirs: float, ours: float) -> list[object]:
        return [label, f"{theirs:.4g}", f"{ours:.4g}", f"{ours / theirs:.3f}"]

    def medians(key: str, unit: float) -> list[float]:
        return [unit * statistics.median(pair[side][key] for pair in pairs) for side in (0, 1)]

    rows: list[list[object]] = [["", "Triton", "Ferrule", "ratio"]]
    rows.append(row("first step, s: cold JIT; module", cold["first step"], served["first step"]))
    rows += [
        row(f"launch of {it}, µs", 1e6 * time, 1e6 * served["launches"][it]) for it, time in cold["launches"].items()
    ]
    rows.append(row("warm step, ms: plain; recorded", *medians("warm step", 1e3)))
    rows.append(row("warm process, processor s: plain; recorded", *medians("process", 1)))
    agreement = "are bit-identical" if cold["results"] == served["results"] else "DIFFER"
    return f"{markdown(rows)}\n\nThe results {agreement}. Launches that went to the JIT: {served['misses'] or 'none'}"
