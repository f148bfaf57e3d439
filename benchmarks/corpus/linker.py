"""Calls the ferrule command. The variable FERRULE names it, if it is not the one on PATH."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from . import ARCHITECTURE, CorpusError
from .programs import Finished, output_of, run
from .results import KernelResult, Outcome

# For each process that imports a Triton package.
PYTHON_ENVIRONMENT = {
    # Packages choose tile sizes by the GPU that they find. Hiding it gives every machine the same kernels.
    "CUDA_VISIBLE_DEVICES": "",
    # Without cached bytecode, importing a package takes longer than linking it.
    "PYTHONDONTWRITEBYTECODE": "",
}
ENVIRONMENT = PYTHON_ENVIRONMENT | {"FERRULE_PYTHON": sys.executable}


def program() -> str:
    name = os.environ.get("FERRULE", "ferrule")
    if (path := shutil.which(name)) is None:
        raise CorpusError(f"cannot find the program '{name}'; run ./dev corpus, or set FERRULE")
    return os.path.abspath(path)


def call(command: str, *arguments: str | Path, cwd: Path | None = None, cache: Path | None = None) -> Finished:
    environment = ENVIRONMENT | ({"FERRULE_CACHE": str(cache)} if cache else {})
    done = run(program(), command, *arguments, cwd=cwd, environment=environment)
    if done.status == 2:
        raise CorpusError(f"ferrule could not work on {arguments[0]}: {done.first_error()}")
    return done


def link(module: Path, *arguments: str | Path, cwd: Path | None = None) -> Finished:
    """The cache lies beside the module, so the first link into a new folder is a cold one."""
    return call("link", *arguments, "--arch", ARCHITECTURE, "-o", module, cwd=cwd, cache=module.parent / "cache")


def result_of(name: str, body: dict[str, Any], past_limits: dict[str, Any]) -> KernelResult:
    """A property is trusted if it is so for any launch, within the body's limits or past them."""
    reasons = {
        subject: found["reason"]
        for each in (past_limits, body)
        for subject, found in each["verdicts"].items()
        if found["verdict"] == "trusted"
    }
    verdicts = {subject: found["verdict"] for subject, found in body["verdicts"].items()}
    verdicts |= dict.fromkeys(reasons, "trusted")
    only_past = bool(reasons) and all(found["verdict"] != "trusted" for found in body["verdicts"].values())
    return KernelResult(
        name, Outcome.LINKED, "", body["language"], body["entry"], verdicts, reasons, trusts_only_past_limits=only_past
    )


def kernels_of(module: Path) -> list[KernelResult]:
    results = []
    for function in json.loads(output_of(program(), "inspect", module, "--json"))["functions"]:
        bodies = iter(function["bodies"] if function["kind"] == "kernel" else [])
        results += [result_of(function["name"], body, next(bodies) if body["limits"] else body) for body in bodies]
    return results


def ptx_of(module: Path) -> str:
    return output_of(program(), "inspect", module, "--ptx")
