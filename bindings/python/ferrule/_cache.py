"""Linked modules on disk. An entry holds the hash of every file that its link read, and serves while they all agree."""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ferrule._files import replace_file


@dataclass
class Entry:
    module: bytes
    warnings: str
    hashes: dict[str, str | None]


def hash_file(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def folder() -> Path:
    if chosen := os.environ.get("FERRULE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ferrule")


class Slot:
    """The place of one link. A cache that cannot be read or written is merely empty."""

    def __init__(self, key: object) -> None:
        self.path = folder() / hashlib.sha256(json.dumps(key).encode()).hexdigest()

    def read(self) -> Entry | None:
        try:
            checksum, _, rest = self.path.read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != hashlib.sha256(rest).hexdigest().encode():
            return None
        heading, _, module = rest.partition(b"\n")
        entry = Entry(module, *json.loads(heading))
        return entry if all(hash_file(path) == known for path, known in entry.hashes.items()) else None

    def write(self, entry: Entry) -> None:
        rest = json.dumps([entry.warnings, entry.hashes]).encode() + b"\n" + entry.module
        with contextlib.suppress(OSError):
            replace_file(self.path, hashlib.sha256(rest).hexdigest().encode() + b"\n" + rest)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """So that of many processes one links, and the others wait for it. Nothing breaks without it."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context(self.path.with_suffix(".lock").open("ab")), fcntl.LOCK_EX)
            yield
