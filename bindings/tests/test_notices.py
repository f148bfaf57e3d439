"""An installation has the licences of the third-party code in it. `./dev wheel` runs this on the wheel too."""

import re
from pathlib import Path

from workbench import Workbench

SYSTEM_LIBRARIES = {"c", "m", "dl", "rt", "pthread", "gcc_s", "stdc++"}
PHRASES = {
    "LLVM": "LLVM Exceptions",
    "Z3": "Microsoft Corporation",
    "Boost": "Boost Software License",
    "JSON for Modern C++": "Niels Lohmann",
    "RapidJSON": "Milo Yip",
    "pybind11": "Wenzel Jakob",
    "DLPack and tvm-ffi": "Apache License",
}
WITH_STATIC_LLVM = {"LZ4": "Yann Collet", "zlib": "Mark Adler", "Zstandard": "Yann Collet"}
WITH_SYSROOT = {
    "libstdc++": "Runtime Library Exception",
    "The GNU C Library": "Lesser General",
    "Linux": "Linus Torvalds",
}


def test_each_bundled_project_has_its_licence(bench: Workbench, prefix: Path) -> None:
    dump = bench.shell(f"objdump -p {prefix}/lib/ferrule/libferrule_compiler.so").stdout
    needed = set(re.findall(r"NEEDED +lib([\w+]+)", dump))
    is_static = "LLVM" not in needed
    assert not is_static or needed <= SYSTEM_LIBRARIES

    headers = WITH_SYSROOT if (prefix / "lib/ferrule/sysroot").exists() else {}
    folder = prefix / "share/doc/ferrule"
    rows = (folder / "README.md").read_text().splitlines()
    for project, phrase in (PHRASES | (WITH_STATIC_LLVM if is_static else {}) | headers).items():
        (row,) = (row for row in rows if row.startswith(f"| {project}"))
        text = "".join((folder / link).read_text() for link in re.findall(r"\]\((.+?)\)", row))
        assert phrase in text, row
        for cited in re.findall(r"common-licenses/[\w.-]*\w", text):
            assert (folder / cited).is_file()
