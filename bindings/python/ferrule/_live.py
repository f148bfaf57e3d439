"""Lets the linker compile functions as they are in this program.

The linker starts a producer for each Python input. If this program has that input already, the producer hands its
conversation with the linker over, through a socket. A forked copy takes it up, so the program stays as it was.
"""

import contextlib
import importlib
import json
import os
import selectors
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ferrule._files import prefix

MODULE_PREFIX = "py:"
OBJECTS = "py:<objects>"
"""The input that stands for the functions which were given as objects."""

Namespace = dict[str, Any]
Inputs = dict[str, Namespace | list[object]]
"""By their names on the command line: the globals of a module, or functions."""


def namespaces() -> Iterator[Namespace]:
    """The callers' come first. A script may also have been imported, and `runpy` may keep one out of `sys.modules`."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        yield frame.f_globals
    for module in list(sys.modules.values()):
        # Any plainer question would make a lazy module load.
        if issubclass(type(module), ModuleType):
            yield object.__getattribute__(module, "__dict__")


def find_namespace(path: str) -> Namespace | None:
    """The globals of a Python input that this program has imported, or is running."""
    if path.startswith(MODULE_PREFIX):
        name = path.removeprefix(MODULE_PREFIX)
        # Under `python -m`, only the spec has the module's name.
        running = (each for each in namespaces() if getattr(each.get("__spec__"), "name", None) == name)
        return next(running, None) or getattr(sys.modules.get(name), "__dict__", None)
    if path.lower().endswith(".py"):
        for namespace in namespaces():
            with contextlib.suppress(OSError):
                if isinstance(file := namespace.get("__file__"), str) and os.path.samefile(file, path):
                    return namespace
    return None


def find_inputs(paths: list[str], functions: list[object]) -> Inputs:
    found: Inputs = {path: namespace for path in paths if (namespace := find_namespace(path)) is not None}
    return found | {OBJECTS: functions} if functions else found


class Server:
    def __init__(self, inputs: Inputs, folder: str) -> None:
        self.inputs = inputs
        self.folder = folder
        self.address = ""
        self.copies: list[int] = []
        self.resources = contextlib.ExitStack()
        self.selector = self.resources.enter_context(selectors.PollSelector())

    def __enter__(self) -> "Server":
        if self.inputs:
            # A socket's path is short, and the folder's may not be.
            handle = os.open(self.folder, os.O_RDONLY)
            self.resources.callback(os.close, handle)
            self.address = f"/proc/{os.getpid()}/fd/{handle}/socket"
            self.listener = self.resources.enter_context(socket.create_server(self.address, family=socket.AF_UNIX))
            self.selector.register(self.listener, selectors.EVENT_READ)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.resources.close()
        for copy in self.copies:
            # The program may have a handler that reaps its children.
            with contextlib.suppress(ChildProcessError, ProcessLookupError):
                if failure is not None and os.waitpid(copy, os.WNOHANG)[0] == 0:
                    os.kill(copy, signal.SIGKILL)
                os.waitpid(copy, 0)

    def environment(self) -> dict[str, str]:
        """Tells the producers which inputs to hand over, and where."""
        return {"FERRULE_LIVE_INPUTS": json.dumps(dict.fromkeys(self.inputs, self.address))}

    def serve_while_reading(self, pipe: int) -> bytes:
        """It forks on the calling thread, because the copy needs the locks of any import that this thread is in."""
        self.selector.register(pipe, selectors.EVENT_READ)
        text = bytearray()
        while True:
            for ready, _ in self.selector.select():
                if ready.fd != pipe:
                    with self.listener.accept()[0] as connection:
                        self.compile_in_copy(connection)
                elif chunk := os.read(pipe, 1 << 16):
                    text += chunk
                else:
                    return bytes(text)

    def compile_in_copy(self, connection: socket.socket) -> None:
        with warnings.catch_warnings():
            # The copy uses none of the other threads' work.
            warnings.filterwarnings("ignore", ".*fork")
            copy = os.fork()
        if copy != 0:
            self.copies.append(copy)
            return
        try:
            sys.stdout = sys.stderr = open(2, "w", closefd=False)  # noqa: SIM115
            sys.path.append(str(prefix() / "lib/ferrule/python"))
            importlib.import_module("ferrule_producer.live").take_up(connection, self.inputs)
        except Exception:
            traceback.print_exc()
            sys.stderr.flush()
        finally:
            os._exit(0)
