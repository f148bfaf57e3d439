"""Puts a module's bodies in the place of the raw kernels that CuPy would compile."""

import functools
from collections.abc import Sequence
from typing import Any

from ferrule import _cupy_kernels
from ferrule._cupy_kernels import RawSource
from ferrule._serving import Server


def attach(server: Server) -> None:
    @functools.cache
    def launchers(source: RawSource, count: int) -> list[Any]:
        bodies = [body for body in server.bodies.get(source.identity(), []) if len(body.parameters) == count]
        return server.launchers(bodies, bodies[0].parameters if bodies else ())

    def launch(source: RawSource, shape: tuple[int, ...], given: Sequence[Any]) -> bool:
        return server.try_launch(source.name, launchers(source, len(given)), shape, given)

    _cupy_kernels.observe(launch)
