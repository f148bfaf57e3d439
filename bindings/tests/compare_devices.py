"""Compares the CPU device, and lifted code on both devices, with what a GPU makes of each PTX instruction as it came."""

import argparse
import collections
import functools
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ptx_forms import recording
from ptx_forms.catalogue import catalogue
from ptx_forms.kernels import KERNELS, Batch
from ptx_forms.operands import operand_columns
from ptx_forms.tolerances import error_bound, is_near, settled
from workbench import Workbench

DIFFERENT = "different"


def judge(form, operands, expected, actual, device):
    """The outcome, and the rows that are wrong. A GPU approximates in one way, however the instruction reached it."""
    if np.array_equal(expected, actual):
        return "equal bits", []
    if device == "cpu" and error_bound(form):
        outcome, right = "within the error bound", is_near(form, operands, expected, actual)
    else:
        outcome, right = "a known difference", settled(form, operands, expected) == settled(form, operands, actual)
    rows = np.flatnonzero(~right.all(axis=0))
    return DIFFERENT if len(rows) else outcome, rows


def spell(values):
    return " ".join(f"{int(value):#x}" for value in values)


def against_gpu(options, batch):
    truth = batch.run("untouched", options.device)
    if options.record:
        options.entries |= {str(form): recording.entry(form, results) for form, results in truth.items()}
    for device, kernel in [(options.device, "lifted"), *(("cpu", kernel) for kernel in KERNELS)]:
        for form, actual in batch.run(kernel, device).items():
            operands, expected = operand_columns(form.operands, options.rows, options.seed), truth[form]
            outcome, rows = judge(form, operands, expected, actual, device)
            examples = (
                f"\n  {spell(operands[:, row])} gives {spell(actual[:, row])}, not {spell(expected[:, row])}"
                for row in rows[:3]
            )
            yield f"{device}, {kernel}", outcome, f"{form}: {len(rows)} rows{''.join(examples)}"


def against_recording(options, batch):
    for kernel in KERNELS:
        for form, actual in batch.run(kernel, "cpu").items():
            agrees = str(form) in options.entries and recording.agrees(form, options.entries[str(form)], actual)
            yield f"cpu, {kernel}", "as recorded" if agrees else DIFFERENT, str(form)


def compare(options, family):
    """For each form and way of running it: the way, the outcome, and what to say if it is different."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            batch = Batch(Workbench(Path(folder)), family.forms, family.architecture, options.rows, options.seed)
            return list((against_recording if options.replay else against_gpu)(options, batch))
        except AssertionError as failure:
            return [("a whole batch", DIFFERENT, f"from {family.forms[0]}\n{failure}")]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="the GPU, which must be a Hopper")
    parser.add_argument("--only", default="", metavar="REGEX", help="the forms, or families of forms, to compare")
    parser.add_argument("--rows", type=int, default=recording.ROWS, help="operands for each form: a multiple of 256")
    parser.add_argument("--seed", type=int, default=recording.SEED)
    stored = parser.add_mutually_exclusive_group()
    stored.add_argument("--record", action="store_true", help=f"write the GPU's results to {recording.PATH.name}")
    stored.add_argument("--replay", action="store_true", help="compare with that file, without a GPU")
    options = parser.parse_args()
    if options.rows <= 0 or options.rows % 256:
        parser.error("--rows must be a positive multiple of 256")
    if (options.record or options.replay) and (options.rows, options.seed) != (recording.ROWS, recording.SEED):
        parser.error("the recording has its own rows and seed")
    options.entries = recording.load() if options.replay or (options.record and options.only) else {}
    return options


def main():
    options, batches = parse_options(), []
    with tempfile.TemporaryDirectory() as folder:
        for family in catalogue(Workbench(Path(folder))):
            chosen = [form for form in family.forms if re.search(options.only, f"{family.name} {form}")]
            batches += family._replace(forms=chosen).in_batches()
    totals = collections.Counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for findings in pool.map(functools.partial(compare, options), batches):
            for way, outcome, details in findings:
                totals[way, outcome] += 1
                if outcome == DIFFERENT:
                    print(f"{way}: {details}", flush=True)
    if options.record and not totals["a whole batch", DIFFERENT]:
        recording.save(dict(sorted(options.entries.items())))
    print(f"{sum(len(batch.forms) for batch in batches)} forms, each on {options.rows} sets of operands")
    for (way, outcome), count in sorted(totals.items()):
        print(f"{count:6} {way}: {outcome}")
    return int(not totals or any(outcome == DIFFERENT for _, outcome in totals))


if __name__ == "__main__":
    sys.exit(main())
