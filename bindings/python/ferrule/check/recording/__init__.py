"""The part that runs inside the program."""

import functools
import importlib
import os
from pathlib import Path

from ferrule._import_hooks import when_imported
from ferrule.check.folder import VARIABLE, Recording
from ferrule.check.recording.recorder import recorder

WATCHERS = {"triton": "triton_launches", "numba.cuda": "numba_launches", "cupy": "cupy_launches"}


def watch(name: str) -> None:
    importlib.import_module(f"{__name__}.{name}").watch()


def start() -> None:
    """Records into the folder that the environment names."""
    if VARIABLE not in os.environ:
        return
    is_watching = recorder.recording is not None
    recorder.recording = Recording(Path(os.environ[VARIABLE]))
    for package, name in {} if is_watching else WATCHERS.items():
        when_imported(package, functools.partial(watch, name))
