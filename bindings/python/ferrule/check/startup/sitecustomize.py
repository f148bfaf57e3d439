"""Starts the recorder. Python runs this file as it starts, since `ferrule check` has put its folder on PYTHONPATH."""

import importlib
import importlib.util
import os
import sys

here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]

if sys.version_info < (3, 11):  # noqa: UP036
    print(f"ferrule: {sys.executable} is older than Python 3.11, so nothing is recorded in it", file=sys.stderr)
else:
    # The program's interpreter need not have Ferrule installed.
    package = os.path.join(os.path.dirname(os.path.dirname(here)), "__init__.py")
    if (spec := importlib.util.spec_from_file_location("ferrule", package)) and spec.loader:
        sys.modules["ferrule"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["ferrule"])
    importlib.import_module("ferrule.check.recording").start()

# The file of this name that Python would have run in its place.
ours = sys.modules.pop("sitecustomize")
if importlib.util.find_spec("sitecustomize") is None:
    sys.modules["sitecustomize"] = ours
else:
    importlib.import_module("sitecustomize")
