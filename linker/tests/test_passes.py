"""Runs the FileCheck tests in passes/, one for each pass that changes IR.

As in LLVM's own tests, `split-file` writes each `#--- NAME` section to a file, and each RUN line is a shell command in
which `%s` is the test's path. To see why a test fails, read the annotated dump that FileCheck prints.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

TESTS = sorted(Path(__file__).with_name("passes").glob("*.test"))


@pytest.fixture(scope="module")
def llvm_tools():
    """The programs of the LLVM that Ferrule was built with."""
    prefix = subprocess.check_output(["ferrule", "--prefix"], text=True).strip()
    # A build folder links to <LLVM>/lib/clang/<version>/include.
    folder = Path(prefix, "lib/ferrule/clang/include").resolve().parents[3] / "bin"
    assert (folder / "FileCheck").exists(), f"{folder} has no FileCheck; Debian's package is llvm-22-tools"
    return folder


@pytest.mark.parametrize("test", TESTS, ids=lambda test: test.stem)
def test_the_ir_after_a_pass(bench, llvm_tools, test):
    commands = re.findall(r"^RUN: (.*)", test.read_text(), re.MULTILINE)
    assert commands
    environment = os.environ | {"PATH": f"{os.environ['PATH']}{os.pathsep}{llvm_tools}"}
    bench.shell(shlex.join(["split-file", str(test), "files"]), env=environment)
    for command in commands:
        script = f"cd files && {command.replace('%s', shlex.quote(str(test)))}"
        bench.shell(shlex.join(["bash", "-o", "pipefail", "-c", script]), env=environment)
