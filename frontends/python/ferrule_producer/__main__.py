"""Started by the linker as: python ferrule_producer INPUT ARCHITECTURE SUFFIX SHARED PTX_VERSION TOOLKIT CACHE"""

import gc
import importlib.util
import json
import os
import socket
import sys
from pathlib import Path

# The packages that ship with this linker come first. The folder itself is no place to import from.
sys.path[0] = str(Path(__file__).absolute().parents[1])

# In a wheel, the package `ferrule` is the installation's own folder.
package = Path(__file__).absolute().parents[4] / "__init__.py"
if package.exists() and (spec := importlib.util.spec_from_file_location("ferrule", package)) and spec.loader:
    sys.modules["ferrule"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["ferrule"])

path, *settings = sys.argv[1:]
# Before any more imports, since a live input needs none of them here.
if address := json.loads(os.environ.pop("FERRULE_LIVE_INPUTS", "{}")).get(path):
    with socket.socket(socket.AF_UNIX) as program:
        program.connect(address)
        socket.send_fds(program, [json.dumps(sys.argv[1:]).encode()], [3, sys.stderr.fileno()])
    sys.exit()

# Imports make objects that all stay alive, and the collector would scan them over and over.
gc.set_threshold(200_000)
# OpenBLAS would start a spinning thread on each core as NumPy is imported, while other inputs need those cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from ferrule_producer.model import Target  # noqa: E402
from ferrule_producer.session import Session  # noqa: E402

Session(path, Target.parse(settings)).run()
