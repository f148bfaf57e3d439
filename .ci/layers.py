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
    "linker/proof/smt": ["frontends/context"],
    "linker/proof": ["linker/proof/smt", "linker/report"],
    "linker/proof/explain": ["linker/proof"],
    "linker/proof/limits": ["linker/proof"],
    "linker/proof/drafts": ["linker/proof/limits"],
    "linker/checks": ["linker/report"],
    "linker/checks/static": ["linker/checks"],
    "linker/checks/symbolic": ["linker/checks", "linker/proof/explain", "linker/proof/limits"],
    "linker/guard": ["linker/checks"],
    "linker/optimiser": ["linker/guard"],
    "linker/emit": ["linker/optimiser", "linker/cache", "frontends"],
    "linker": [
        "linker/resolve",
        "linker/checks/static",
        "linker/checks/symbolic",
        "linker/proof/drafts",
        "linker/emit",
    ],
    "bindings/include": [],
    "bindings/runtime": ["abi"],
    "bindings/c": ["bindings/runtime", "bindings/include"],
    "bindings/dlpack": ["bindings/runtime"],
    "bindings/tvm_ffi": ["bindings/dlpack"],
    "bindings/python": ["bindings/c", "bindings/dlpack"],
    "bindings/cpu": ["bindings/runtime", "frontends/ptx"],
    "bindings/embed": ["linker"],
    "bindings/cli": ["bindings/runtime", "bindings/embed"],
}
# What a folder may not include, by the start of the name, whatever the table above allows.
SHUNS: dict[str, tuple[str, ...]] = {
    "abi": ("llvm/",),
    "abi/support": ("llvm/",),
    "bindings/runtime": ("llvm/",),
    "linker/proof/smt": ("llvm/IR/", "frontends/ir/"),
}
ROOT = Path(__file__).resolve().parents[1]
PARTS = ("abi/", "frontends/", "linker/", "bindings/")
INCLUDE = re.compile(r'#include ["<](.+)[">]')


def layer_of(path: str) -> str:
    """The innermost folder of the table that holds the file."""
    return next(str(folder) for folder in PurePosixPath(path).parents if str(folder) in USES)


def main() -> int:
    allowed: dict[str, set[str]] = {}
    for layer, used in USES.items():
        allowed[layer] = {layer}.union(*(allowed[other] for other in used))

    def may_include(layer: str, header: str) -> bool:
        if header.startswith(SHUNS.get(layer, ())):
            return False
        return not header.startswith(PARTS) or layer_of(header) in allowed[layer]

    patterns = [f"{part}*.[ch]pp" for part in PARTS]
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns, ":!*/tests/*"]
    faults = [
        f"{path}:{number}: {layer_of(path)}/ may not include {found[1]}; .ci/layers.py has the order"
        for path in subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
        for number, line in enumerate((ROOT / path).read_text().splitlines(), 1)
        if (found := INCLUDE.match(line)) and not may_include(layer_of(path), found[1])
    ]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
