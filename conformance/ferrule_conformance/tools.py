"""Runs the linker and the other compilers, and remembers what those made."""

import contextlib
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ferrule_conformance.interruption import Interruption
from ferrule_conformance.manifest import Frontend, substitute

TIME_LIMIT = 600
"""Seconds, after which a program counts as hung."""

PATIENCE = 3
"""Seconds that a program gets to end, once it is asked to."""


class AbsentError(Exception):
    """A frontend's producer is not installed."""


class StoppedError(Exception):
    """The suite was interrupted."""


@dataclass(frozen=True)
class Done:
    status: int
    output: str


def text_of(output: bytes) -> str:
    return output.decode(errors="backslashreplace").strip()


def end(process: subprocess.Popen[bytes]) -> bytes:
    """Ends a program and its children, and returns what they wrote. They are asked first, so they can clean up."""
    output = b""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        try:
            return process.communicate(timeout=PATIENCE)[0]
        except subprocess.TimeoutExpired as unfinished:
            output = unfinished.output or b""
    return output


class Tools:
    def __init__(self, ferrule: str, folder: Path, interruption: Interruption) -> None:
        self.ferrule = ferrule
        self.folder = folder
        self._interruption = interruption
        self._is_stopped = False
        self._guard = threading.Lock()
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._absences: dict[str, str | None] = {}
        self._fresh: set[Path] = set()

    def run(self, command: list[str], folder: Path) -> Done:
        if self._must_stop():
            raise StoppedError
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except OSError as error:
            return Done(127, f"cannot run '{command[0]}': {error.strerror}")
        with process:
            return self._wait(process, command[0])

    def _wait(self, process: subprocess.Popen[bytes], name: str) -> Done:
        deadline = time.monotonic() + TIME_LIMIT
        while not self._must_stop():
            if time.monotonic() > deadline:
                return Done(
                    -signal.SIGKILL, f"{text_of(end(process))}\n'{name}' was stopped after {TIME_LIMIT} s".strip()
                )
            with contextlib.suppress(subprocess.TimeoutExpired):
                output = process.communicate(timeout=0.1)[0]
                return Done(process.returncode, text_of(output))
        end(process)
        raise StoppedError

    def stop(self) -> None:
        self._is_stopped = True

    def _must_stop(self) -> bool:
        return self._is_stopped or self._interruption.has_come()

    def _lock(self, key: str) -> threading.Lock:
        with self._guard:
            return self._locks[key]

    def _command(self, frontend: Frontend, words: list[str], **files: str) -> list[str]:
        program = next(filter(None, map(shutil.which, frontend.programs)), "")
        python = frontend.python or sys.executable
        values = {"program": program, "ferrule": self.ferrule, "python": python, "here": str(frontend.folder)}
        return [substitute(word, values | files) for word in words]

    def require(self, frontend: Frontend) -> None:
        with self._lock(frontend.name):
            if frontend.name not in self._absences:
                self._absences[frontend.name] = self._find_absence(frontend)
        if absence := self._absences[frontend.name]:
            raise AbsentError(absence)

    def _find_absence(self, frontend: Frontend) -> str | None:
        if frontend.programs and not any(map(shutil.which, frontend.programs)):
            return f"{frontend.title} needs {' or '.join(frontend.programs)} on the PATH"
        if frontend.check and (done := self.run(self._command(frontend, frontend.check), self.folder)).status != 0:
            return f"{frontend.title} is not installed: {(done.output.splitlines() or ['its check failed'])[-1]}"
        return None

    def build(self, frontend: Frontend, stem: str, source: str, contracts: str, folder: Path) -> list[str] | Done:
        """Puts a source into `folder` and returns the linker's inputs for it, or else how its producer failed."""
        files = {"source": stem + frontend.ending, "contracts": f"{stem}.contract", "output": stem + frontend.output}
        (folder / files["source"]).write_text(source)
        (folder / files["contracts"]).write_text(contracts)
        if not frontend.build:
            self.require(frontend)
            choice = [f"--python={files['source']}={frontend.python}"] if frontend.python else []
            return [files["source"], files["contracts"], *choice]
        recipe = "\0".join([*frontend.programs, *frontend.build, *files.values(), source, contracts])
        made = self.folder / "built" / (hashlib.sha256(recipe.encode()).hexdigest()[:24] + frontend.output)
        with self._lock(made.name):
            try:
                self.require(frontend)
            except AbsentError:
                # What a machine that has the producer left in the folder will do.
                if not made.exists():
                    raise
                self._fresh.add(made)
            if made not in self._fresh:
                (folder / files["output"]).unlink(missing_ok=True)
                done = self.run(self._command(frontend, frontend.build, **files), folder)
                if done.status != 0 or not (folder / files["output"]).exists():
                    return Done(done.status, done.output or f"the build of {frontend.title} wrote no {files['output']}")
                made.parent.mkdir(exist_ok=True)
                (folder / files["output"]).replace(made)
                self._fresh.add(made)
        shutil.copyfile(made, folder / files["output"])
        return [files["output"], files["contracts"]]
