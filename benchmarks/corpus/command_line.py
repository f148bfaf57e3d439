"""What the corpus's commands share."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from . import CorpusError


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is no positive integer")
    return int(text)


def check_writable(path: Path) -> None:
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise CorpusError(f"cannot write {path}")


def run_command(main: Callable[[], None]) -> None:
    try:
        main()
    except CorpusError as error:
        print(f"corpus: error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
