"""Entries of the linker's cache, for workers that cannot ask the linker. linker/cache/cache.hpp has the format."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from ferrule._files import replace_file
from ferrule_producer.model import Json


def header(name: str, value: bytes) -> bytes:
    return f"ferrule cache\n{name}{hashlib.sha256(value).hexdigest()}".encode()


def remember(folder: str, key: object, compute: Callable[[], Json]) -> Json:
    if not folder:
        return compute()
    path = Path(folder, "entries", hashlib.sha256(json.dumps(key).encode()).hexdigest())
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        value = stored[len(header(path.name, b"")) :]
        if stored.startswith(header(path.name, value)):
            with contextlib.suppress(OSError):
                os.utime(path)
            return dict(json.loads(value))
    result = compute()
    value = json.dumps(result).encode()
    with contextlib.suppress(OSError):
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        replace_file(path, header(path.name, value) + value)
    return result
