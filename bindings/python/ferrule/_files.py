"""Where the installation is, and how files are written."""

import os
import sys
import uuid
from pathlib import Path

from ferrule._errors import Error


def prefix() -> Path:
    """A wheel's package holds the installation. Any other lies in its lib/ferrule/python."""
    package = Path(__file__).absolute().parent
    return package if (package / "bin").is_dir() else package.parent.parent.parent.parent


def command() -> Path:
    path = prefix() / "bin/ferrule"
    if not path.is_file():
        raise Error(f"this installation lacks {path}")
    return path


def python() -> str:
    """The interpreter for Python inputs."""
    return os.environ.get("FERRULE_PYTHON") or sys.executable


def replace_file(path: Path, contents: bytes) -> None:
    """In one step, so that no reader sees a part of it."""
    draft = path.resolve().with_name(f".ferrule-{uuid.uuid4().hex}")
    try:
        draft.write_bytes(contents)
        draft.replace(path.resolve())
    finally:
        draft.unlink(missing_ok=True)
