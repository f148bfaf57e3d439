"""Runs a program, and measures the processor time that it and its children take."""

import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from . import CorpusError

TIME_LIMIT_SECONDS = 1800


@dataclass(frozen=True)
class Finished:
    status: int  # negative for a signal
    stdout: str
    stderr: str
    # Unlike the time on the clock, this does not depend on how many links share the machine.
    seconds: float

    def first_error(self) -> str:
        lines = self.stderr.strip().splitlines()
        errors = [line for line in lines if re.search(r"\b(error|fatal)\b", line, re.IGNORECASE)]
        if self.status < 0:
            return f"ended by signal {-self.status} after {self.seconds:.0f} s"
        return (errors or lines or [f"exit status {self.status}"])[0].strip()


def run(*command: str | Path, cwd: Path | None = None, environment: Mapping[str, str] | None = None) -> Finished:
    with tempfile.TemporaryFile("w+", errors="replace") as out, tempfile.TemporaryFile("w+", errors="replace") as err:
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=cwd,
                env={**os.environ, **(environment or {})},
            )
        except OSError as error:
            raise CorpusError(f"cannot run {command[0]}: {error.strerror}") from None
        timer = threading.Timer(TIME_LIMIT_SECONDS, child.terminate)
        timer.daemon = True
        timer.start()
        _, status, usage = os.wait4(child.pid, 0)
        timer.cancel()
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        return Finished(child.returncode, out.read(), err.read(), usage.ru_utime + usage.ru_stime)


def output_of(*command: str | Path) -> str:
    """For a program that has no reason to fail."""
    done = run(*command)
    if done.status != 0:
        raise CorpusError(f"{' '.join(map(str, command))} failed: {done.first_error()}")
    return done.stdout
