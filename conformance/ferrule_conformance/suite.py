"""`ferrule conform`: chooses the cells and the cases, runs them, and reports."""

import argparse
import contextlib
import os
import re
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path

from ferrule_conformance import terminal
from ferrule_conformance.cases import all_cases
from ferrule_conformance.cell import Cell, CellRunner, Status
from ferrule_conformance.interruption import restore_default_signals, signals_deferred
from ferrule_conformance.launch_cases import all_launch_cases
from ferrule_conformance.launches import LaunchRunner
from ferrule_conformance.manifest import HOST, Frontend, UsageError, defaults, load_all, matches
from ferrule_conformance.model import Case
from ferrule_conformance.outputs import write_files
from ferrule_conformance.reports import html_report, junit_report
from ferrule_conformance.tools import Tools


def parse(words: list[str]) -> argparse.Namespace:
    """The command has already refused unknown flags, and has the help for these."""
    parser = argparse.ArgumentParser("ferrule conform")
    parser.add_argument("ferrule")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--frontend", action="append", default=[], type=Path)
    parser.add_argument("--python", action="append", default=[])
    for flag in ("--device", "--jobs"):
        parser.add_argument(flag)
    for flag in ("--junit", "--html", "--keep"):
        parser.add_argument(flag, type=Path)
    for flag in ("--caller", "--callee", "--case"):
        parser.add_argument(flag, action="extend", type=lambda text: text.split(","))
    return parser.parse_args(words)


def choose_frontends(known: dict[str, Frontend], names: list[str] | None) -> list[Frontend]:
    for name in names or ():
        if name not in known:
            raise UsageError(f"there is no frontend '{name}'; the frontends are {', '.join(known)}")
    return [frontend for name, frontend in known.items() if names is None or name in names]


def set_interpreters(known: dict[str, Frontend], choices: list[str]) -> None:
    for choice in choices:
        name, _, program = choice.partition("=")
        found = shutil.which(program)
        if name not in known or found is None:
            raise UsageError(f"--python takes a frontend, '=' and a program, but is given '{choice}'")
        known[name] = replace(known[name], python=os.path.abspath(found))


def choose_cells(known: dict[str, Frontend], options: argparse.Namespace, cases: list[Case]) -> list[Cell]:
    """A frontend has a row or a column only in a role that it has, unless it is asked for."""
    host = replace(defaults(), name=HOST, title="the host", roles=["caller"])
    callers, callees = choose_frontends(known | {HOST: host}, options.caller), choose_frontends(known, options.callee)
    return [
        Cell(caller, callee)
        for caller in callers
        if (options.caller or "caller" in caller.roles) and any(case.is_launch == (caller is host) for case in cases)
        for callee in callees
        if options.callee or ("kernel" if caller is host else "callee") in callee.roles
    ]


def run_cell(cell: Cell, cases: list[Case], tools: Tools, device: str) -> Cell:
    is_launch = cell.caller.name == HOST
    runner = LaunchRunner if is_launch else CellRunner
    return runner(cell, tools, device).run([case for case in cases if case.is_launch == is_launch])


def choose_cases(patterns: list[str] | None) -> list[Case]:
    cases = all_cases() + all_launch_cases()
    for pattern in patterns or ():
        if not any(matches(case.name, pattern) for case in cases):
            raise UsageError(f"no case matches '{pattern}'; 'ferrule conform --list' names them")
    return [case for case in cases if patterns is None or any(matches(case.name, each) for each in patterns)]


def choose_device(tools: Tools, wanted: str | None) -> tuple[str, str]:
    """Its name for `ferrule run`, and its description."""
    report = tools.run([tools.ferrule, "doctor"], tools.folder).output
    devices = dict(re.findall(r"^(cpu|cuda:\d+) +(?!missing| )(.*)", report, re.MULTILINE))
    name = "cuda:0" if wanted == "cuda" else wanted or next(iter(devices), "cpu")
    if name not in devices:
        raise UsageError(f"there is no device '{wanted or name}'; this machine has {', '.join(devices) or 'none'}")
    return name, f"{name} ({devices[name]})"


def run_cells(cells: list[Cell], cases: list[Case], tools: Tools, device: str, jobs: int) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        try:
            futures = [pool.submit(run_cell, cell, cases, tools, device) for cell in cells]
            for finished, future in enumerate(as_completed(futures), 1):
                terminal.show_progress(future.result(), finished, len(cells))
        finally:
            tools.stop()
            pool.shutdown(cancel_futures=True)


def run(options: argparse.Namespace) -> int:
    known = load_all(options.frontend)
    set_interpreters(known, options.python)
    cases = choose_cases(options.case)
    cells = choose_cells(known, options, cases)
    if options.list:
        print(*(f"{name:12}{each.title}, as {', '.join(each.roles)}" for name, each in known.items()), "", sep="\n")
        print(*(case.name for case in cases), sep="\n")
        return 0
    if options.jobs is not None and not re.fullmatch("[1-9][0-9]{0,3}", options.jobs):
        raise UsageError(f"--jobs takes a number from 1 to 9999, not '{options.jobs}'")
    reports = [(path, write) for path, write in ((options.junit, junit_report), (options.html, html_report)) if path]
    for path, _ in reports:
        if not path.parent.is_dir() or path.is_dir():
            raise UsageError(f"cannot write '{path}': it is a folder, or its folder does not exist")

    start = time.monotonic()
    if not cells:
        raise UsageError(f"none of these callers has one of these cases; the launch cases are those of '{HOST}'")
    with signals_deferred() as interruption, contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ferrule-")))
        folder.mkdir(parents=True, exist_ok=True)
        # Each run has its producers do their work again, and leaves the user's cache alone.
        os.environ["FERRULE_CACHE"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="ferrule-"))
        tools = Tools(options.ferrule, folder.absolute(), interruption)
        device, description = choose_device(tools, options.device)
        run_cells(cells, cases, tools, device, int(options.jobs or len(os.sched_getaffinity(0))))
    print(terminal.format_results(cells, description, time.monotonic() - start), flush=True)
    write_files({path: write(cells, description) for path, write in reports})
    if any(cell.count(Status.FAILED) for cell in cells):
        return 1
    if not any(cell.count(Status.PASSED) for cell in cells):
        raise UsageError("none of these cases could be run")
    return 0


def main(words: list[str]) -> int:
    restore_default_signals()
    try:
        return run(parse(words))
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
