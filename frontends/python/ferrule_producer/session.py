"""Imports the user's file, finds its functions, and has each one compiled."""

import ast
import contextlib
import importlib
import inspect
import json
import os
import re
import socket
import sys
import sysconfig
import traceback
from collections.abc import Callable
from dataclasses import asdict
from importlib.util import decode_source
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from ferrule import _declarations
from ferrule_producer import drafts, numba_setup
from ferrule_producer.foreign import ForeignFunction
from ferrule_producer.model import Contract, ContractError, Json, Target, Unit


def producer_of(value: object) -> str | None:
    """Tells by the class's name, so that a package that the file does not use is never imported."""
    for kind in type(value).__mro__:
        if kind.__module__.startswith("triton.") and kind.__name__ == "KernelInterface":
            return "triton"
        if "numba" in kind.__module__ and kind.__name__ == "CUDADispatcher":
            return "numba"
    return None


def python_function(value: Any) -> Any:
    """The function under Numba's or Triton's decorators."""
    while not inspect.isfunction(value):
        value = value.py_func if hasattr(value, "py_func") else value.fn
    return value


class EndOfInput(BaseException):
    """The file has come to the line that links it. What follows is the program that uses the result."""


class Session:
    def __init__(self, path: str, target: Target) -> None:
        self.path = path
        self.target = target
        self.channel = socket.socket(fileno=3).makefile("rw", encoding="utf-8")
        self.support_code: set[str] = set()

    def send(self, kind: str, **fields: object) -> None:
        sys.stdout.flush()
        print(json.dumps({"kind": kind, **fields}), file=self.channel, flush=True)

    def ask(self, kind: str, **fields: object) -> list[Contract]:
        self.send(kind, **fields)
        answer = self.channel.readline()
        if not answer:
            os._exit(1)
        return [Contract.parse(note) for note in json.loads(answer)]

    def add_contract(self, text: str, caller: FrameType) -> None:
        self.ask("contract", text=text, **self.place_of_text(text, caller))

    def add_import(self, text: str, caller: FrameType) -> Callable[..., Any]:
        declared = self.ask("contract", text=text, imported=True, **self.place_of_text(text, caller))
        if len(declared) != 1 or declared[0].is_kernel:
            raise ValueError("ferrule.declare takes the contract of one device function")
        return ForeignFunction(declared[0])

    def stop_if_among(self, inputs: list[str]) -> None:
        if os.path.realpath(self.path) in map(os.path.realpath, inputs):
            raise EndOfInput

    def place_of_text(self, text: str, caller: FrameType) -> Json:
        """Where the string literal starts, so that an error in the contract points into it."""
        place: Json = {"file": self.as_given(caller.f_code.co_filename), "line": caller.f_lineno}
        try:
            source = decode_source(Path(caller.f_code.co_filename).read_bytes())
        except OSError:
            return place
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Constant) and node.value == text and node.lineno >= caller.f_lineno:
                opening = re.match(r"\w*('''|\"\"\"|.)", ast.get_source_segment(source, node) or "")
                return place | {"line": node.lineno, "column": node.col_offset + 1 + (opening.end() if opening else 0)}
        return place

    def as_given(self, file: str) -> str:
        """Keeps the folder in which the link ran out of the module, so that the same inputs give the same bytes."""
        folder = os.path.dirname(os.path.abspath(self.path))
        if not os.path.abspath(file).startswith(folder + os.sep):
            return file
        return os.path.join(os.path.dirname(self.path), os.path.relpath(file, folder))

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

    def run(self) -> None:
        _declarations.compiler = self
        numba_setup.install(self.target)
        try:
            module = self.import_file()
        except (Exception, SystemExit) as error:
            self.report_import_failure(error)
            module = ModuleType("")
        functions = {name: value for name, value in vars(module).items() if producer_of(value)}
        sketches = {name: drafts.draft(name, value, python_function(value)) for name, value in functions.items()}
        for contract in self.ask("functions", names=list(functions), drafts=sketches):
            self.compile(contract, functions[contract.name])
        self.send("done", dependencies=self.imported_files())

    def imported_files(self) -> list[str]:
        """All but those of Python and its installed packages."""
        files = (getattr(loaded, "__dict__", {}).get("__file__") for loaded in list(sys.modules.values()))
        library = sysconfig.get_path("stdlib") + os.sep
        ours = {
            file
            for file in files
            if isinstance(file, str) and not file.startswith(library) and not re.search("/(site|dist)-packages/", file)
        }
        return sorted(self.as_given(file) for file in ours if os.path.isfile(file))

    def report_import_failure(self, error: BaseException) -> None:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if self.is_users(frame.filename)]
        place: Json = {"file": self.path}
        message = f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename:
            place = {"file": self.as_given(error.filename), "line": error.lineno, "column": error.offset}
            message = f"SyntaxError: {error.msg}"
        elif frames:
            place = {"file": self.as_given(frames[-1].filename), "line": frames[-1].lineno}
        missing = isinstance(error, ModuleNotFoundError) and error.name in ("triton", "numba", "numba.cuda")
        notes = [f"the interpreter is {sys.executable}; FERRULE_PYTHON chooses another"] if missing else []
        self.send("error", headline=message, notes=notes, environment=missing, **place)

    def is_users(self, file: str) -> bool:
        inside = os.path.abspath(file).startswith(os.path.dirname(os.path.abspath(self.path)) + os.sep)
        return inside and "site-packages" not in file and "ferrule_producer" not in file and not file.startswith("<")

    def compile(self, contract: Contract, function: Any) -> None:
        producer = importlib.import_module(f"ferrule_producer.{producer_of(function)}_producer")
        code = python_function(function).__code__
        place = {"file": self.as_given(code.co_filename), "line": code.co_firstlineno}
        try:
            for unit in producer.compile_function(function, contract, self.target):
                self.send_unit(unit, place)
        except ContractError as error:
            defined = f"{place['file']}:{place['line']}: '{contract.name}' is defined here, in {producer.LANGUAGE}"
            self.send("error", headline=str(error), notes=[defined], **error.contract.location)
        except Exception as error:
            line, details = producer.explain(error, function)
            lines = [text for text in re.sub(r"\x1b\[[0-9;]*m", "", details).splitlines() if text.strip()]
            headline = f"{producer.LANGUAGE} cannot compile '{contract.name}'"
            self.send("error", headline=headline, notes=lines, **(place | {"line": line or place["line"]}))

    def send_unit(self, unit: Unit, place: Json) -> None:
        if unit.ptx in self.support_code:
            return
        self.support_code.add(unit.ptx)
        folder = os.path.dirname(os.path.abspath(self.path))
        # PTX spells the other bytes of a path in octal.
        given = os.path.join(os.path.dirname(self.path), "")
        for spell in (
            str,
            lambda path: re.sub(rb"[^ -~]", lambda byte: b"\\%03o" % byte[0][0], path.encode()).decode(),
        ):
            unit.ptx = unit.ptx.replace(f'"{spell(folder + os.sep)}', f'"{spell(given)}')
        self.send("unit", **asdict(unit), **place)
