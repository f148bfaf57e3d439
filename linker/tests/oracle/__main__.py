"""The long mode: tries seed after seed of each kind of program, until the time is up."""

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from workbench import Workbench

from . import KINDS

parser = argparse.ArgumentParser(prog="./dev fuzz proofs", description=__doc__)
parser.add_argument("seconds", type=int, nargs="?", default=3600)
parser.add_argument("--first-seed", type=int, default=1000, help="the tests take the first few (%(default)s)")
parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
options = parser.parse_args()

seeds, kernels, failures = Counter(), Counter(), 0
deadline = time.monotonic() + options.seconds
for seed, kind in ((seed, kind) for seed in itertools.count(options.first_seed) for kind in options.kinds):
    if time.monotonic() > deadline:
        break
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FERRULE_CACHE"] = f"{folder}/cache"
        try:
            kernels[kind] += KINDS[kind](Workbench(Path(folder)), seed)
        except AssertionError as failure:
            failures += 1
            print(f"{kind}, seed {seed}:\n{failure}\n", flush=True)
    seeds[kind] += 1
for kind in options.kinds:
    print(f"{kind}: {seeds[kind]} seeds from {options.first_seed}, {kernels[kind]} kernels linked as safe and run")
print(f"{failures} failures")
sys.exit(1 if failures else 0)
