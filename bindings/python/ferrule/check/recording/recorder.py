"""Decides which launches are new, and writes them down with the place that they come from."""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FrameType

from ferrule.check.folder import Recording
from ferrule.check.launches import Incident, Kernel, Launch, Place
from ferrule.check.recording.tracing import Given, passes_arguments_on, trace

MOST_LAUNCHES = 256
"""Of one compiled kernel in one process. A seed or a step counter makes every launch differ."""

LAUNCHERS = (
    "triton",
    "numba",
    "numba_cuda",
    "cupy",
    "warp",
    "cutlass",
    "tilelang",
    "numba_cuda_mlir",
    "helion",
    "torch",
    "ferrule",
    "contextlib",
)
"""The packages between a program's line and the launch."""


class InexpressibleError(Exception):
    """A contract has no words for an argument."""


def frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_launcher(frame: FrameType) -> bool:
    if str(frame.f_globals.get("__name__")).partition(".")[0] in LAUNCHERS:
        return True
    # Inductor compiles its launchers from text.
    if frame.f_code.co_filename == "<string>" and "__name__" not in frame.f_globals:
        return True
    # A library may have an autotuner of its own.
    owner = frame.f_locals.get("self") if frame.f_code.co_name == "run" else None
    return any(kind.__name__ == "KernelInterface" for kind in type(owner).__mro__)


def launching_frame() -> FrameType | None:
    """A library may wrap all of its launches in a function that only passes `*args` on."""
    nearest = list(itertools.islice(itertools.filterfalse(is_launcher, frames()), 4))
    return next(itertools.filterfalse(passes_arguments_on, nearest), nearest[0] if nearest else None)


def place_of(frame: FrameType | None) -> Place:
    return Place(os.path.abspath(frame.f_code.co_filename), frame.f_lineno) if frame else Place("", 0)


def cpu_capability() -> int:
    """That of the GPU which the CPU device stands in for."""
    return 90 if os.environ.get("FERRULE_CPU_ARCH", "").startswith("sm_90") else 80


def current_test() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]


class ThreadState(threading.local):
    is_tuning = False
    """This thread's launches are an autotuner's trials."""


class Recorder:
    def __init__(self) -> None:
        self.recording: Recording | None = None
        self.thread = ThreadState()
        self.seen: list[dict[object, Launch | None]] = []

    def new_table(self) -> dict[object, Launch | None]:
        """For the launches of one compiled kernel, by what tells them apart."""
        self.seen.append({})
        return self.seen[-1]

    def forget(self) -> None:
        """So that the next test's launches are its own."""
        for table in self.seen:
            table.clear()

    @contextlib.contextmanager
    def tuning(self) -> Iterator[None]:
        self.thread.is_tuning = True
        try:
            yield
        finally:
            self.thread.is_tuning = False

    def note(
        self,
        table: dict[object, Launch | None],
        key: object,
        identify: Callable[[], Kernel],
        describe: Callable[[Place], tuple[Launch, Given]],
    ) -> Launch | None:
        """Nothing that fails here may stop the program."""
        if self.thread.is_tuning or self.recording is None or len(table) > MOST_LAUNCHES:
            return None
        frame = launching_frame()
        table[key] = None
        try:
            if len(table) > MOST_LAUNCHES:
                raise InexpressibleError(f"only the first {MOST_LAUNCHES} distinct launches of a variant are recorded")
            launch, given = describe(place_of(frame))
            table[key] = launch = replace(launch, test=current_test(), hints=trace(frame, launch, given))
            self.recording.add(launch)
        except Exception as error:
            reason = str(error) if isinstance(error, InexpressibleError) else f"{type(error).__name__}: {error}"
            with contextlib.suppress(Exception):
                self.tell("skipped", identify(), reason)
        return table[key]

    def tell(self, kind: str, kernel: Kernel, text: str) -> None:
        if self.recording is not None:
            self.recording.add(Incident(kind, kernel, place_of(launching_frame()), text, current_test()))

    def add_ptx(self, text: str) -> str:
        assert self.recording is not None
        return self.recording.add_ptx(text)


recorder = Recorder()
