"""Records what a run of Python depends on, so that the linker can skip the run while none of it changes.

Importing Triton or Numba takes longer than most of a link, so a relink is only quick if Python does not start at all.
But an import can do anything. Three things together make it safe to skip:

1. An audit hook (PEP 578) sees every file that is opened, and an import hook sees every place where a module is looked
   for. With the loaded modules and shared libraries, these are sent to the linker as queries to the file system
   (frontends/context/observations.hpp). The user's files are compared by contents, and installed ones by their times.
2. The environment variables are part of the cache's key.
3. Anything else makes the run unrepeatable, and it is not cached: writing a file, starting a program, opening a socket,
   using a GPU, or naming a part of a library that purity.py does not list.

For example, `SIZE = int(open("size.txt").read())` is cached until size.txt changes, and `SIZE = os.cpu_count()` never.
"""

import contextlib
import os
import re
import site
import sys
from collections.abc import Sequence
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any

from ferrule_producer import bytecode, purity

KIND, CONTENTS, LISTING, STAMP = "k", "c", "l", "s"

Queries = dict[tuple[str, str], bool]
"""For each query and path, whether the path existed."""

OPAQUE_EVENTS = {"os.exec", "os.posix_spawn", "os.system", "socket.connect", "socket.sendto"}
TOOLS = ("ptxas", "ldconfig")
"""Triton and Numba run these themselves."""
SYSTEM_FILE = re.compile("/(dev/(?!shm(/|$))|proc/|sys/)")
GPU_DEVICES = ("/dev/nvidia", "/dev/dxg")
OWN_PACKAGES = ("__main__", "__mp_main__", "ferrule", "ferrule_producer")
OWN_FOLDER = str(Path(__file__).absolute().parents[1])


class Recorder:
    def __init__(self) -> None:
        self.queries: Queries | None = None
        """None unless a recording is under way, and the run is repeatable so far."""
        self.cache = ""
        self.script = ""
        self.package = ""

    def start(self, cache: str, script: str, package: str) -> None:
        """The input is the file `script`, or a module of `package`. That counts as the user's even if installed."""
        self.queries, self.cache, self.script, self.package = {}, os.path.join(cache, "entries", ""), script, package
        sys.addaudithook(self.audit)
        sys.meta_path.insert(0, self)
        # These decide what the interpreter imports, how Numba is configured, and whether there is a GPU to ask.
        for path in (sys.executable, os.path.join(sys.prefix, "pyvenv.cfg"), site.getusersitepackages()):
            self.note(STAMP, path)
        for folder in (*site.getsitepackages(), site.getusersitepackages()):
            for file in Path(folder).glob("*.pth"):
                self.note(STAMP, str(file))
        self.note(CONTENTS, ".numba_config.yaml")
        self.note(KIND, "/dev/nvidiactl")

    def give_up(self) -> None:
        self.queries = None

    def note(self, query: str, path: str) -> None:
        if self.queries is not None and (key := (query, os.path.join(os.getcwd(), path))) not in self.queries:
            self.queries[key] = os.path.exists(path)

    def note_file(self, path: str) -> None:
        self.note(STAMP if bytecode.is_installed(path) else CONTENTS, path)

    def find_spec(self, name: str, folders: Sequence[str] | None = None, target: object = None) -> None:
        """Finds nothing itself, but notes each file that would satisfy the import."""
        for folder in sys.path if folders is None else folders:
            if folder == OWN_FOLDER or bytecode.is_installed(folder + os.sep) or not os.path.isdir(folder or "."):
                # Installing or removing a package changes the folder's own times.
                self.note(STAMP, folder)
                continue
            stem = os.path.join(folder, name.rpartition(".")[2])
            self.note(KIND, stem)
            for base in (stem, os.path.join(stem, "__init__")) if os.path.isdir(stem) else (stem,):
                for suffix in all_suffixes():
                    self.note(KIND, base + suffix)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self.note_open(arguments[0], arguments[2], sys._getframe(1).f_code.co_filename)
        elif event in ("os.listdir", "os.scandir"):
            self.note_listing(arguments[0], sys._getframe(1).f_code.co_filename)
        elif event == "subprocess.Popen" and os.path.basename(program := os.fsdecode(arguments[0])).startswith(TOOLS):
            self.note(STAMP, program)
        elif event == "subprocess.Popen" or event in OPAQUE_EVENTS:
            self.give_up()

    def note_open(self, file: Any, flags: int, caller: str) -> None:
        if isinstance(file, int):
            return
        path = os.path.join(os.getcwd(), os.fsdecode(file))
        if path.startswith(self.cache) or path == os.devnull or "/__pycache__/" in path:
            return
        if SYSTEM_FILE.match(path):
            # Libraries ask about the processor, on which no PTX depends.
            if not bytecode.is_installed(caller) and not caller.startswith((OWN_FOLDER, "<frozen")):
                self.give_up()
        elif flags & (os.O_WRONLY | os.O_RDWR):
            self.give_up()
        else:
            self.note_file(path)

    def note_listing(self, folder: Any, caller: str) -> None:
        # The import system lists the user's folder too, but only the names in `find_spec` matter to it.
        if isinstance(folder, int) or "importlib" in caller:
            return
        if not SYSTEM_FILE.match(path := os.fsdecode(folder or ".")):
            self.note(LISTING, path)

    def is_users(self, name: str, file: str) -> bool:
        package = name.partition(".")[0]
        return package == self.package or not (package in OWN_PACKAGES or bytecode.is_installed(file))

    def collect(self) -> Queries | None:
        """Adds what is loaded by now, and returns all queries. None if the run is unrepeatable."""
        if self.queries is None:
            return None
        files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        loaded = bytecode.imported_sources | {name: file for name, file in files.items() if isinstance(file, str)}
        users = {name: file for name, file in loaded.items() if self.is_users(name, file)}
        libraries = sys.modules.keys() - {name.partition(".")[0] for name in users}
        for file in loaded.values():
            self.note_file(file)
        try:
            for file in {*users.values(), self.script} - {""}:
                if not purity.is_pure(Path(file).read_bytes(), libraries.__contains__):
                    self.give_up()
            self.note_process()
        except (OSError, RecursionError, SyntaxError, ValueError):
            self.give_up()
        return self.queries

    def note_process(self) -> None:
        """Its shared libraries, and whether it has opened a GPU."""
        for line in Path("/proc/self/maps").read_text().splitlines():
            if ".so" in (path := line.split(maxsplit=5)[-1]):
                self.note(STAMP, path)
        for descriptor in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(descriptor).startswith(GPU_DEVICES):
                    self.give_up()

    def merge(self, of_worker: Queries | None) -> None:
        self.queries = None if self.queries is None or of_worker is None else of_worker | self.queries


recorder = Recorder()
"""Audit hooks belong to the process, so there is only this one."""
