"""Started by the linker as: python ferrule_producer INPUT ARCHITECTURE SUFFIX SHARED PTX_VERSION TOOLKIT CACHE"""

import importlib.util
import os
import sys
from pathlib import Path

# The packages that ship with this linker come first. The folder itself is no place to import from.
sys.path[0] = str(Path(__file__).absolute().parents[1])

# In a wheel, the package `ferrule` is the installation's own folder.
package = Path(__file__).absolute().parents[4] / "__init__.py"
if package.exists() and (spec := importlib.util.spec_from_file_location("ferrule", package)) and spec.loader:
    sys.modules["ferrule"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["ferrule"])

from ferrule import _live  # noqa: E402
from ferrule_producer import live  # noqa: E402
from ferrule_producer.model import Target  # noqa: E402
from ferrule_producer.session import Session  # noqa: E402

path, *settings = sys.argv[1:]
if path == _live.INPUT and _live.ADDRESS in os.environ:
    live.hand_over(os.environ[_live.ADDRESS], sys.argv[1:])
else:
    Session(path, Target.parse(settings)).run()
