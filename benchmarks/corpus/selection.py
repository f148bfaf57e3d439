"""Chooses the files of a run."""

import hashlib
from collections.abc import Iterable
from fnmatch import fnmatchcase


def sample(files: Iterable[str], size: int) -> list[str]:
    """The files whose paths have the lowest hashes. Nobody chooses them, and a larger sample holds a smaller one."""
    return sorted(sorted(files, key=lambda file: hashlib.sha256(file.encode()).digest())[:size])


def matches(file: str, pattern: str) -> bool:
    """A pattern may have wildcards, and may leave out leading folders or packages."""
    return any(fnmatchcase(file, prefix + pattern) for prefix in ("", "*/", "*."))
