"""Started by the linker as: python ferrule_producer FILE ARCHITECTURE SUFFIX PTX_VERSION TOOLKIT"""

import sys
from pathlib import Path

# The packages that ship with this linker come first. The folder itself is no place to import from.
sys.path[0] = str(Path(__file__).absolute().parents[1])

from ferrule_producer.model import Target  # noqa: E402
from ferrule_producer.session import Session  # noqa: E402

path, architecture, suffix, ptx_version, toolkit = sys.argv[1:]
Session(path, Target(int(architecture), suffix, int(ptx_version), toolkit)).run()
