"""Chooses the files or the kernels of a run."""

import hashlib
from collections.abc import Iterable
from fnmatch import fnmatchcase


def in_hash_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def sample(files: Iterable[str], size: int) -> list[str]:
    """The files whose paths have the lowest hashes. Nobody chooses them, and a larger sample holds a smaller one."""
    return sorted(in_hash_order(files)[:size])


def matches(file: str, pattern: str) -> bool:
    """A pattern may have wildcards, and may leave out leading folders or packages."""
    return any(fnmatchcase(file, prefix + pattern) for prefix in ("", "*/", "*."))
