"""The results as JUnit XML, and as one HTML file."""

import re
from html import escape
from xml.etree import ElementTree

from ferrule_conformance.cell import Cell, Status
from ferrule_conformance.terminal import label, matrices_of, reasons, rows_of, totals

STYLE = """
:root { color-scheme: light dark; --passed: #2e8b5730; --failed: #dc143c50; --none: #80808020 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1rem 0 }
th, td { padding: .3rem .8rem; border: 1px solid #80808040; text-align: left; vertical-align: top }
.matrix td { text-align: center; font-variant-numeric: tabular-nums }
a { color: inherit } pre { margin: 0; white-space: pre-wrap; font-size: 13px }
.passed { background: var(--passed) } .failed { background: var(--failed) }
.inexpressible, .absent { background: var(--none) } summary { cursor: pointer }
"""


def printable(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def junit_report(cells: list[Cell], device: str) -> str:
    def counts(some: list[Cell]) -> dict[str, str]:
        tests = sum(len(cell.outcomes) for cell in some)
        passed, failed = (sum(cell.count(status) for cell in some) for status in (Status.PASSED, Status.FAILED))
        numbers = {"tests": tests, "failures": failed, "errors": 0, "skipped": tests - passed - failed}
        return {key: str(value) for key, value in numbers.items()} | {"time": f"{sum(c.seconds for c in some):.2f}"}

    root = ElementTree.Element("testsuites", counts(cells), name=f"ferrule conform on {device}")
    for cell in cells:
        group = f"{cell.caller.name}.{cell.callee.name}"
        suite = ElementTree.SubElement(root, "testsuite", counts([cell]), name=group)
        for name, outcome in cell.outcomes.items():
            case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
            if outcome.status is Status.FAILED:
                ElementTree.SubElement(case, "failure", message=outcome.detail.partition("\n")[0]).text = outcome.detail
            elif outcome.status is not Status.PASSED:
                ElementTree.SubElement(case, "skipped", message=f"{outcome.status.value}: {outcome.detail}")
    ElementTree.indent(root)
    return printable(f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n')


def anchor(cell: Cell) -> str:
    return escape(f"{cell.caller.name}.{cell.callee.name}")


def html_matrix(cells: list[Cell]) -> str:
    def entry(cell: Cell) -> str:
        order = (Status.FAILED, Status.ABSENT, Status.PASSED, Status.INEXPRESSIBLE)
        style = next(status for status in order if cell.count(status)).name.lower()
        return f'<td class="{style}"><a href="#{anchor(cell)}">{label(cell)}</a></td>'

    rows = rows_of(cells)
    head = "".join(f"<th>{escape(cell.callee.title)}</th>" for cell in rows[0])
    body = "".join(f"<tr><th>{escape(row[0].caller.title)}</th>{''.join(map(entry, row))}</tr>\n" for row in rows)
    return f'<table class="matrix">\n<tr><th>caller \\ callee</th>{head}</tr>\n{body}</table>'


def html_cell(cell: Cell) -> str:
    rows = "".join(
        f'<tr><td>{escape(name)}</td><td class="{outcome.status.name.lower()}">{outcome.status.value}</td>'
        f"<td><pre>{escape(outcome.detail)}</pre></td></tr>\n"
        for name, outcome in cell.outcomes.items()
    )
    title = escape(f"{cell.caller.title} calls {cell.callee.title}: {label(cell)}")
    # A browser opens the details that a link leads into.
    return (
        f"<details{' open' * bool(cell.count(Status.FAILED))}><summary>{title}</summary>\n"
        f'<table id="{anchor(cell)}">\n{rows}</table></details>'
    )


def html_report(cells: list[Cell], device: str) -> str:
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>Ferrule conformance</title>',
        f'<meta name="viewport" content="width=device-width">\n<style>{STYLE}</style>',
        f"<h1>Ferrule conformance</h1>\n<p>On {escape(device)}: {totals(cells)}.</p>",
        *map(html_matrix, matrices_of(cells)),
    ]
    for status in (Status.INEXPRESSIBLE, Status.ABSENT):
        if found := reasons(cells, status):
            items = "".join(f"<li>{escape(reason)} ({count})</li>\n" for reason, count in found)
            parts.append(f"<h2>{status.value.capitalize()}</h2>\n<ul>\n{items}</ul>")
    return printable("\n".join([*parts, "<h2>Cases</h2>", *map(html_cell, cells), "</html>\n"]))
