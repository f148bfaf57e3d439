"""Compiles the functions of the program that has called `ferrule.link`, with the values that they see there.

The process that the linker starts hands its end of the conversation over, and a forked copy of the program takes it up
(ferrule/_live.py).
"""

import inspect
import json
import multiprocessing
import os
import socket
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ferrule._declarations import STATEMENTS, Declared, Statement
from ferrule._live import Inputs, Namespace
from ferrule_producer import numba_mlir_setup, numba_setup
from ferrule_producer.model import Target
from ferrule_producer.session import Session
from ferrule_producer.wrappers import functions_in, name_of, producer_of, python_function


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def used_by(function: Any) -> list[object]:
    """Its globals, closure and defaults, and what it may take from the modules and classes among those."""
    names = names_in(function.__code__)
    used = [function.__globals__.get(name) for name in names]
    used += [*inspect.getclosurevars(function).nonlocals.values(), *(function.__defaults__ or ())]
    seen = set()
    for value in used:
        if (inspect.ismodule(value) or inspect.isclass(value)) and id(value) not in seen:
            seen.add(id(value))
            used += [vars(value)[name] for name in names & vars(value).keys()]
    return used


def reachable_from(functions: list[Any]) -> Iterator[Any]:
    seen = set()
    for value in (pending := list(functions)):
        if id(value) not in seen:
            seen.add(id(value))
            yield value
            pending += used_by(python_function(value)) if producer_of(value) else []


def statements_of_module(namespace: Namespace) -> list[Statement]:
    """Besides those on its kernels. They may be about the functions of other inputs."""
    loose = [each for each in namespace.get(STATEMENTS, {}).values() if each.spec is namespace.get("__spec__")]
    plain = [value for value in namespace.values() if inspect.isfunction(value)]
    return loose + [each for function in plain for each in getattr(function, STATEMENTS, ())]


def name_objects(objects: list[object], session: Session) -> dict[str, Any]:
    functions: dict[str, Any] = {}
    for value in objects:
        if producer_of(value) is None:
            session.send("error", headline=f"{value!r} is no path, and no kernel or device function")
        elif functions.setdefault(name_of(value), value) is not value:
            session.send("error", headline=f"two of the functions are called '{name_of(value)}'")
    return functions


def take_up(connection: socket.socket, inputs: Inputs) -> None:
    message, (channel, errors), _, _ = socket.recv_fds(connection, 1 << 16, 2)
    for output in (1, 2):
        os.dup2(errors, output)
    # The program may be a worker of a pool, which is not allowed workers of its own.
    multiprocessing.current_process().daemon = False
    path, *settings = json.loads(message)
    target = Target.parse(settings)
    numba_setup.install(target)
    numba_mlir_setup.install(target)
    session = Session(path, target, channel)

    if isinstance(given := inputs[path], dict):
        functions, statements = functions_in(given), statements_of_module(given)
    else:
        functions, statements = name_objects(given, session), []
    for function in functions.values():
        statements += getattr(python_function(function), STATEMENTS, ())
    for value in reachable_from(list(functions.values())):
        if isinstance(value, Declared):
            statements.append(value)
        elif producer_of(value) == "numba":
            numba_setup.forget_compiled(value)
    for statement in sorted(set(statements), key=lambda each: each.number):
        statement.tell(session)
    session.compile(functions)
    session.send("done")
