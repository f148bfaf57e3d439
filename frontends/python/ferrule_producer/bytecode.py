"""Keeps `__pycache__` from giving old code.

Python takes a `.pyc` file if its source still has the same size, and the same time of change in whole seconds. An edit
from `SIZE = 1` to `SIZE = 2` within a second, or a copy that keeps times, passes that test.
"""

import os
import re
import sysconfig
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from types import CodeType

STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep

imported_sources: dict[str, str] = {}
"""The file of each module whose code has been asked for. One whose import fails leaves no trace in `sys.modules`."""


def is_installed(file: str) -> bool:
    return file.startswith(STANDARD_LIBRARY) or bool(re.search("/(site|dist)-packages/", file))


def is_older_than_its_source(source: str) -> bool:
    """By the source's ctime, which no program can set."""
    try:
        return os.stat(cache_from_source(source)).st_mtime_ns <= os.stat(source).st_ctime_ns
    except OSError:
        return False


def ignore_stale_files() -> None:
    """Installed packages are left alone: unpacking an image changes every ctime, and PyTorch is slow to compile."""
    cached_code = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        path = imported_sources[name] = loader.get_filename(name)
        if not is_installed(path) and is_older_than_its_source(path):
            return loader.source_to_code(loader.get_data(path), path)
        return cached_code(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
