"""Imports that happen at a first launch. A child that was forked in the middle of one would wait for it for ever."""

import importlib
import os
import threading
from types import ModuleType

importing = threading.RLock()
os.register_at_fork(before=importing.acquire, after_in_parent=importing.release, after_in_child=importing.release)


def import_late(name: str) -> ModuleType:
    with importing:
        return importlib.import_module(name)
