"""Imports the user's file, finds its functions, and has each one compiled."""

import ast
import contextlib
import importlib.util
import json
import os
import re
import socket
import sys
import traceback
from collections.abc import Callable
from dataclasses import asdict
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from ferrule import _declarations
from ferrule._declarations import Place
from ferrule._live import MODULE_PREFIX
from ferrule_producer import bytecode, drafts, numba_mlir_setup, numba_setup
from ferrule_producer.foreign import ForeignFunction
from ferrule_producer.jobs import Failure, Job, compile_jobs
from ferrule_producer.model import Contract, Json, Target, Unit
from ferrule_producer.observations import recorder
from ferrule_producer.wrappers import functions_in, producer_of, python_function

PRODUCER_PACKAGES = ("triton", "numba", "numba.cuda", "numba_cuda_mlir", "warp", "cutlass", "tilelang")


class EndOfInput(BaseException):
    """The file has come to the line that links it. What follows is the program that uses the result."""


class Session:
    def __init__(self, path: str, target: Target, descriptor: int = 3) -> None:
        self.path = path
        # A module's paths under the current folder stay relative to it.
        self.folder_as_given = "" if path.startswith(MODULE_PREFIX) else os.path.dirname(path)
        self.folder = os.path.abspath(self.folder_as_given)
        self.package = path.removeprefix(MODULE_PREFIX).partition(".")[0] if path.startswith(MODULE_PREFIX) else ""
        self.target = target
        self.channel = socket.socket(fileno=descriptor).makefile("rw", encoding="utf-8")
        self.support_code: set[str] = set()

    def send(self, kind: str, **fields: object) -> None:
        sys.stdout.flush()
        print(json.dumps({"kind": kind, **fields}), file=self.channel, flush=True)

    def receive(self) -> Any:
        answer = self.channel.readline()
        if not answer:
            os._exit(1)
        return json.loads(answer)

    def ask(self, kind: str, **fields: object) -> list[Contract]:
        self.send(kind, **fields)
        return [Contract.parse(note) for note in self.receive()]

    def ask_for_cores(self, wanted: int) -> int:
        self.send("cores", wanted=wanted)
        return int(self.receive())

    def add_contract(self, text: str, caller: Place) -> None:
        self.ask("contract", text=text, **self.place_of_text(text, caller))

    def add_import(self, text: str, caller: Place) -> Callable[..., Any]:
        declared = self.ask("contract", text=text, imported=True, **self.place_of_text(text, caller))
        if len(declared) != 1 or declared[0].is_kernel:
            raise ValueError("ferrule.declare takes the contract of one device function")
        return ForeignFunction(declared[0])

    def stop_if_among(self, inputs: list[str]) -> None:
        if os.path.realpath(self.path) in map(os.path.realpath, inputs):
            raise EndOfInput

    def place_of_text(self, text: str, caller: Place) -> Json:
        """Where the string literal starts, so that an error in the contract points into it."""
        place: Json = {"file": self.as_given(caller.file), "line": caller.line}
        try:
            source = decode_source(Path(caller.file).read_bytes())
            tree = ast.parse(source)
        except (OSError, SyntaxError):
            return place
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and node.value == text and node.lineno >= caller.line:
                opening = re.match(r"\w*('''|\"\"\"|.)", ast.get_source_segment(source, node) or "")
                return place | {"line": node.lineno, "column": node.col_offset + 1 + (opening.end() if opening else 0)}
        return place

    def as_given(self, file: str) -> str:
        """Keeps the folder in which the link ran out of the module, so that the same inputs give the same bytes."""
        if not os.path.abspath(file).startswith(self.folder + os.sep):
            return file
        return os.path.join(self.folder_as_given, os.path.relpath(file, self.folder))

    def import_file(self) -> ModuleType:
        name = re.sub(r"\W", "_", Path(self.path).stem)
        module = ModuleType(name if name not in sys.modules and name not in ("triton", "numba") else f"{name}_input")
        module.__file__ = os.path.abspath(self.path)
        sys.modules[module.__name__] = module
        sys.path.insert(1, os.path.dirname(module.__file__))
        sys.argv = [self.path]
        with contextlib.suppress(EndOfInput):
            exec(compile(Path(self.path).read_bytes(), module.__file__, "exec"), vars(module))
        return module

    def import_module(self) -> ModuleType:
        """From the current folder or an installed package, as `python -m` would find it."""
        name = self.path.removeprefix(MODULE_PREFIX)
        sys.path.insert(1, os.getcwd())
        sys.argv = [name]
        spec = importlib.util.find_spec(name)
        if spec is None or spec.loader is None:
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)
        if name not in sys.modules:
            sys.modules[name] = importlib.util.module_from_spec(spec)
            with contextlib.suppress(EndOfInput):
                spec.loader.exec_module(sys.modules[name])
        return sys.modules[name]

    def run(self) -> None:
        _declarations.compiler = self
        numba_setup.install(self.target)
        numba_mlir_setup.install(self.target)
        if self.target.cache:
            recorder.start(self.target.cache, "" if self.package else self.path, self.package)
        bytecode.ignore_stale_files()
        # With it, `triton.jit` would make functions that cannot be compiled.
        os.environ.pop("TRITON_INTERPRET", None)
        try:
            module = self.import_module() if self.path.startswith(MODULE_PREFIX) else self.import_file()
        except (Exception, SystemExit) as error:
            self.report_import_failure(error)
            module = ModuleType("")
        self.compile(functions_in(vars(module)))
        queries = recorder.collect()
        observations = queries and [[query, path, existed] for (query, path), existed in queries.items()]
        self.send("done", dependencies=self.imported_files(), observations=observations, interpreter=sys.executable)

    def compile(self, functions: dict[str, Any]) -> None:
        contracts = self.ask(
            "functions",
            names=list(functions),
            triton=[name for name, value in functions.items() if producer_of(value) == "triton"],
            drafts=drafts.draft_all(functions),
        )
        self.compile_all([(contract, functions[contract.function]) for contract in contracts])

    def imported_files(self) -> list[str]:
        """All but those of Python, and of the installed packages that are no input."""
        ours = set()
        for name, loaded in list(sys.modules.items()):
            file = getattr(loaded, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or not os.path.isfile(file):
                continue
            if not bytecode.is_installed(file) or name.partition(".")[0] == self.package:
                ours.add(self.as_given(file))
        return sorted(ours)

    def report_import_failure(self, error: BaseException) -> None:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if self.is_users(frame.filename)]
        place: Json = {"file": self.path}
        message = f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename:
            place = {"file": self.as_given(error.filename), "line": error.lineno, "column": error.offset}
            message = f"SyntaxError: {error.msg}"
        elif frames:
            place = {"file": self.as_given(frames[-1].filename), "line": frames[-1].lineno}
        missing = isinstance(error, ModuleNotFoundError) and error.name in PRODUCER_PACKAGES
        notes = [f"the interpreter is {sys.executable}; FERRULE_PYTHON or --python chooses another"] if missing else []
        self.send("error", headline=message, notes=notes, environment=missing, **place)

    def is_users(self, file: str) -> bool:
        inside = os.path.abspath(file).startswith(self.folder + os.sep)
        return inside and "site-packages" not in file and "ferrule_producer" not in file and not file.startswith("<")

    def compile_all(self, jobs: list[Job]) -> None:
        reported = set()
        for (contract, function), outcome in zip(
            jobs, compile_jobs(jobs, self.target, self.ask_for_cores), strict=True
        ):
            code = python_function(function).__code__
            place = {"file": self.as_given(code.co_filename), "line": code.co_firstlineno}
            if not isinstance(outcome, Failure):
                for unit in outcome:
                    self.send_unit(unit, place)
            elif (contract.name, outcome.headline) not in reported:
                reported.add((contract.name, outcome.headline))
                self.send_failure(outcome, contract, place)

    def send_failure(self, failure: Failure, contract: Contract, place: Json) -> None:
        notes = failure.notes + [f"with {contract.variant}"] * bool(contract.variant)
        if failure.is_contracts_fault:
            notes.append(
                f"{place['file']}:{place['line']}: '{contract.function}' is defined here, in {failure.language}"
            )
        place = contract.location if failure.is_contracts_fault else place | {"line": failure.line or place["line"]}
        self.send("error", headline=failure.headline, notes=notes, **place)

    def send_unit(self, unit: Unit, place: Json) -> None:
        if unit.ptx in self.support_code:
            return
        self.support_code.add(unit.ptx)
        # PTX spells the other bytes of a path in octal.
        given = os.path.join(self.folder_as_given, "")
        for spell in (
            str,
            lambda path: re.sub(rb"[^ -~]", lambda byte: b"\\%03o" % byte[0][0], path.encode()).decode(),
        ):
            unit.ptx = unit.ptx.replace(f'"{spell(self.folder + os.sep)}', f'"{spell(given)}')
        self.send("unit", **asdict(unit), **place)
