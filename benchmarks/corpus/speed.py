"""The command line of ./dev speed."""

import argparse
import os
import sys
from pathlib import Path

from . import ROOT, CorpusError
from .speed_cases import read_cases


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./dev speed", description="Times kernels of the corpus, linked from source, against nvcc's cubins."
    )
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help="only these of speed.toml")
    parser.add_argument("--only", choices=["build", "time"], help="building needs no GPU, and timing no compiler")
    parser.add_argument("--folder", type=Path, default=ROOT / "speed", help="for the modules (%(default)s)")
    parser.add_argument("--no-guard", action="store_true", help="link Ferrule's side with that flag")
    options = parser.parse_args()
    if unknown := set(options.kernels) - {case.name for case in read_cases()}:
        raise CorpusError(f"speed.toml has no {', '.join(sorted(unknown))}")
    # Each half is imported only where it runs, since the other's machine may lack what it needs.
    if options.only != "time":
        from .speed_build import build

        build(options.folder, options.kernels, ["--no-guard"] * options.no_guard, len(os.sched_getaffinity(0)))
    if options.only != "build":
        from .speed_timing import time_all

        time_all(options.folder, options.kernels)


try:
    main()
except CorpusError as error:
    print(f"speed: error: {error}", file=sys.stderr)
    sys.exit(2)
