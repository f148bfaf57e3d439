"""Prints the licence files of an installed Python package, as a CMake list."""

import sys
from importlib.metadata import files

paths = files(sys.argv[1]) or []
print(";".join(str(path.locate()) for path in paths if path.match("*.dist-info/licenses/*")))
