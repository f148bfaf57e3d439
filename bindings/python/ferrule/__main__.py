"""The `ferrule` command of a wheel, and `python -m ferrule`."""

import os
import signal
import sys

from ferrule._files import command, python


def main() -> None:
    # Python ignores it, and a program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(command(), ["ferrule", *sys.argv[1:]], os.environ | {"FERRULE_PYTHON": python()})


if __name__ == "__main__":
    main()
