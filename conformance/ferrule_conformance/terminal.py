"""Progress, and the matrix as text."""

import sys
import textwrap
from collections import Counter

from ferrule_conformance.cell import Cell, Status
from ferrule_conformance.manifest import HOST

MAX_FAILURES_SHOWN = 20


def label(cell: Cell) -> str:
    """What a cell of the matrix says."""
    if failed := cell.count(Status.FAILED):
        return f"{failed} FAILED"
    if cell.count(Status.ABSENT):
        return "absent"
    return f"{passed}/{len(cell.outcomes)}" if (passed := cell.count(Status.PASSED)) else "-"


def totals(cells: list[Cell]) -> str:
    return ", ".join(f"{sum(cell.count(status) for cell in cells)} {status.value}" for status in Status)


def rows_of(cells: list[Cell]) -> list[list[Cell]]:
    callers = dict.fromkeys(cell.caller.name for cell in cells)
    return [[cell for cell in cells if cell.caller.name == caller] for caller in callers]


def matrices_of(cells: list[Cell]) -> list[list[Cell]]:
    """That of the calls, and that of the launches."""
    parts = ([cell for cell in cells if (cell.caller.name == HOST) == is_launch] for is_launch in (False, True))
    return [part for part in parts if part]


def reasons(cells: list[Cell], status: Status) -> list[tuple[str, int]]:
    found = Counter(each.detail for cell in cells for each in cell.outcomes.values() if each.status is status)
    return sorted(found.items())


def show_progress(cell: Cell, finished: int, total: int) -> None:
    line = f"[{finished}/{total}] {cell.caller.name} calls {cell.callee.name}: {label(cell)}, in {cell.seconds:.1f} s"
    if sys.stderr.isatty():
        print(f"\r\x1b[K{line if finished < total else ''}", end="", file=sys.stderr, flush=True)
    else:
        print(line, file=sys.stderr, flush=True)


def format_matrix(cells: list[Cell]) -> list[str]:
    rows = rows_of(cells)
    table = [["caller \\ callee", *(cell.callee.name for cell in rows[0])]]
    table += [[row[0].caller.name, *map(label, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() for line in table]


def format_results(cells: list[Cell], device: str, seconds: float) -> str:
    failures = [
        f"FAILED: {cell.caller.name} calls {cell.callee.name}: {name}\n{textwrap.indent(outcome.detail, '  ')}\n"
        for cell in cells
        for name, outcome in cell.outcomes.items()
        if outcome.status is Status.FAILED
    ]
    lines = failures[:MAX_FAILURES_SHOWN]
    if len(failures) > len(lines):
        lines.append(f"... and {len(failures) - len(lines)} more, which --html and --junit list\n")
    for matrix in matrices_of(cells):
        lines += [*format_matrix(matrix), ""]
    for status in (Status.INEXPRESSIBLE, Status.ABSENT):
        if found := reasons(cells, status):
            lines += [f"{status.value}:", *(f"{count:6}  {reason}" for reason, count in found), ""]
    return "\n".join([*lines, f"{totals(cells)}; on {device}, in {seconds:.0f} s"])
