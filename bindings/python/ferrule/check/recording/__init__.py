"""The part that runs inside the program."""

import functools
import importlib
import os
import sys
from pathlib import Path

from ferrule._import_hooks import when_imported
from ferrule.check.folder import VARIABLE, Recording
from ferrule.check.recording.recorder import recorder

WATCHERS = {
    "triton": "triton_launches",
    "numba.cuda": "numba_launches",
    "cupy": "cupy_launches",
    "warp": "warp_launches",
    "numba_cuda_mlir.cuda": "numba_mlir_launches",
    "tilelang": "tilelang_launches",
    "cutlass": "cute_launches",
}


def watch(package: str) -> None:
    """A watcher reaches into its package's private modules. If a release has moved them, the program must still run."""
    try:
        importlib.import_module(f"{__name__}.{WATCHERS[package]}").watch()
    except (ImportError, AttributeError) as error:
        print(f"ferrule: the launches of this release of {package} cannot be recorded: {error}", file=sys.stderr)


def start() -> None:
    """Records into the folder that the environment names."""
    if VARIABLE not in os.environ:
        return
    is_watching = recorder.recording is not None
    recorder.recording = Recording(Path(os.environ[VARIABLE]))
    for package in {} if is_watching else WATCHERS:
        when_imported(package, functools.partial(watch, package))
