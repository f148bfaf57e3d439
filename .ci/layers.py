"""Fails if a C++ file includes from a folder that its own folder may not use.

Each folder lists what it uses directly, and may also use whatever those do. Only a folder that stands earlier in the
table can be named, so the dependencies cannot form a cycle.
"""

import re
import subprocess
import sys
from pathlib import Path, PurePosixPath

USES: dict[str, list[str]] = {
    "abi/support": [],
    "abi": ["abi/support"],
    "frontends/ir": ["abi"],
    "frontends/context": ["frontends/ir"],
    "frontends/rust": ["frontends/ir"],
    "frontends/ptx": ["frontends/context", "frontends/rust"],
    "frontends/llvm": ["frontends/ptx"],
    "frontends/binary": ["frontends/ptx"],
    "frontends/python": ["frontends/ptx"],
    "frontends/cuda": ["frontends/llvm"],
    "frontends/simt": ["frontends/cuda"],
    "frontends/tile": ["frontends/simt"],
    "frontends": ["frontends/binary", "frontends/python", "frontends/tile"],
    "linker/program": ["frontends/context"],
    "linker/cache": ["linker/program"],
    "linker/resolve": ["linker/program", "frontends"],
    "linker/analysis": ["linker/program"],
    "linker/report": ["linker/analysis"],
    "linker/proof/smt": ["abi"],
    "linker/proof": ["linker/proof/smt", "linker/analysis"],
    "linker/proof/explain": ["linker/proof", "linker/report"],
    "linker/checks": ["linker/report"],
    "linker/checks/static": ["linker/checks"],
    "linker/checks/symbolic": ["linker/checks", "linker/proof/explain"],
    "linker/guard": ["linker/checks", "linker/proof"],
    "linker/optimiser": ["linker/analysis"],
    "linker/emit": ["linker/optimiser", "linker/cache", "frontends"],
    "linker": ["linker/resolve", "linker/checks/static", "linker/checks/symbolic", "linker/guard", "linker/emit"],
    "bindings/include": [],
    "bindings/runtime": ["abi"],
    "bindings/c": ["bindings/runtime", "bindings/include"],
    "bindings/python": ["bindings/c"],
    "bindings/cpu": ["bindings/runtime", "frontends/ptx"],
    "bindings/embed": ["linker"],
    "bindings/cli": ["bindings/runtime", "bindings/embed"],
}
ROOT = Path(__file__).resolve().parents[1]
INCLUDE = re.compile(r'#include "((?:abi|frontends|linker|bindings)/[^"]+)"')


def layer_of(path: str) -> str:
    """The innermost folder of the table that holds the file."""
    return next(str(folder) for folder in PurePosixPath(path).parents if str(folder) in USES)


def main() -> int:
    allowed: dict[str, set[str]] = {}
    for layer, used in USES.items():
        allowed[layer] = {layer}.union(*(allowed[other] for other in used))
    patterns = [f"{part}/*.[ch]pp" for part in ("abi", "frontends", "linker", "bindings")]
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns, ":!*/tests/*"]
    faults = [
        f"{path}:{number}: {layer_of(path)}/ may not use {layer_of(found[1])}/; .ci/layers.py has the order"
        for path in subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
        for number, line in enumerate((ROOT / path).read_text().splitlines(), 1)
        if (found := INCLUDE.match(line)) and layer_of(found[1]) not in allowed[layer_of(path)]
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
