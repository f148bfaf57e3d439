"""`python -m ferrule.check`, and the folder that the `ferrule` command runs."""

import importlib
import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).absolute().parents[2])

sys.exit(importlib.import_module("ferrule.check.command").main(sys.argv[1:]))
