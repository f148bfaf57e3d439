"""The command line of ./dev corpus check."""

import argparse
from concurrent.futures import ThreadPoolExecutor

from ferrule.check.launches import INDUCTOR

from ..command_line import positive, run_command
from ..report import markdown, share
from . import FOLDER, costs
from .runs import SETTINGS, Program, Report, liger_tests, other_programs, with_bug


def count(report: Report, severity: str) -> int:
    return sum(each["severity"] == severity and each["rule"] != "overflow" for each in report["findings"])


def summary(reports: dict[str, Report]) -> str:
    """A kernel that several programs launch has bounds only if it has them in each. Inductor's get no contracts."""
    has_bounds: dict[tuple[str, str], bool] = {}
    rows: list[list[object]] = [
        ["program", "by itself", "kernels", "with bounds", "generated", "errors", "warnings", "untried"]
    ]
    for name, report in reports.items():
        own = {
            (each["module"], each["name"]): (each["verdicts"] or {}).get("bounds", "trusted") != "trusted"
            for each in report["kernels"]
            if each["module"] != INDUCTOR
        }
        has_bounds |= {kernel: has and has_bounds.get(kernel, True) for kernel, has in own.items()}
        counts = [count(report, severity) for severity in ("error", "warning", "untried")]
        generated = sum(each["module"] == INDUCTOR for each in report["kernels"])
        rows.append([name, report["program"], len(own), sum(own.values()), generated, *counts])
    total = share(sum(has_bounds.values()), len(has_bounds))
    return f"{markdown(rows)}\n\nOf {len(has_bounds)} kernels, {total} have bounds proved or guarded for all sizes."


def summary_of_bugs(reports: dict[str, Report]) -> str:
    """A bug is reported if it brings a finding that the unedited package does not have."""

    def findings(name: str) -> set[tuple[str, ...]]:
        return {(it["rule"], it["kernel"], it["condition"] or "") for it in reports[name]["findings"]}

    rows: list[list[object]] = [["operator", "bug", "the program by itself", "reported as"]]
    for number, bug in enumerate(SETTINGS["bugs"], 1):
        if (name := f"bug-{number}") in reports:
            rules = sorted({rule for rule, *_ in findings(name) - findings(bug["operator"])} - {"not-checked"})
            rows.append([bug["operator"], bug["kind"], reports[name]["program"], ", ".join(rules) or "NOT REPORTED"])
    return markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        "./dev corpus check",
        description="Runs 'ferrule check' on unedited programs, on the GPU if there is one.",
        epilog=f"Each run leaves its report and its output in {FOLDER}. 'others' and 'costs' need a GPU.",
    )
    parser.add_argument("part", choices=["liger", "bugs", "others", "costs"])
    parser.add_argument("operators", nargs="*", metavar="OPERATOR", help="of Liger, by default those of liger.toml")
    parser.add_argument("--large", action="store_true", help="add the operators whose tests need a GPU")
    parser.add_argument("--only", choices=["record", "check"], help="so that each can have a machine of its own")
    parser.add_argument("--jobs", type=positive, default=1, metavar="N", help="programs at a time")
    options = parser.parse_intermixed_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    if options.part == "costs":
        print(costs.measure())
        return

    operators = options.operators or SETTINGS["operators"] + SETTINGS["large"] * options.large
    bugs = [number for number, bug in enumerate(SETTINGS["bugs"]) if bug["operator"] in operators]
    programs = other_programs() if options.part == "others" else list(map(liger_tests, operators))
    seeded = list(map(with_bug, bugs)) if options.part == "bugs" else []
    with ThreadPoolExecutor(options.jobs) as pool:
        if options.only != "check":
            list(pool.map(Program.record, programs + seeded))
        if options.only == "record":
            return
        names = [each.name for each in programs + seeded]
        reports = dict(zip(names, pool.map(Program.check, programs + seeded), strict=True))
    print(summary({each.name: reports[each.name] for each in programs}))
    if seeded:
        print(f"\n{summary_of_bugs(reports)}")


run_command(main)
