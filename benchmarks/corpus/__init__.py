"""Links the kernels of published packages, unedited, and reports how Ferrule fares. `./dev corpus` runs it."""

from pathlib import Path

# Everything that the corpus downloads or writes lies here.
ROOT = Path(__file__).resolve().parents[2] / "build/corpus"
ARCHITECTURE = "sm_90a"


class CorpusError(Exception):
    """The command line or the machine is at fault, so nothing was measured."""
