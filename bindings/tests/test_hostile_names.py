"""Names, paths and strings from the input stay text in headers, depfiles, PTX and JSON."""

import os
import shlex
import subprocess

import pytest

KERNEL = 'extern "C" __global__ void k(int* y) { y[0] = 7; }\n'
CONTRACT = "kernel k(y: write i32[1])\n  block 1\n  grid 1\n"
TRAPS = '*/ ??/ " \\'


def link(bench, *words):
    done = subprocess.run(["ferrule", *words], cwd=bench.folder, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_header_compiles_whatever_the_names_and_strings_are(bench, prefix):
    names = [
        "class",
        "EINVAL",
        "N",
        "__LINE__",
        "_Pragma",
        "__attribute__",
        "sched_priority",
        "std",
        "on",
        "a$b",
        "a_b",
        "co_await",
        "xor",
    ]
    structs = ["final", "INT8_MAX", "size_t", "__device__"]
    text = "".join(f"struct {name} {{ {', '.join(f'{field}: i32' for field in names)} }}\n" for name in structs)
    values = [f"{name}: i32" for name in names] + [f"s{number}: {name}[?, ?]" for number, name in enumerate(structs)]
    types = ["i32"] * len(names) + ["ptr"] * len(structs)
    string = TRAPS.replace("\\", "\\\\").replace('"', '\\"')
    code = ""
    for number, name in enumerate(["new", "EOF", "ERANGE", "htobe32", "__FILE__", "module", "operator"]):
        code += f"define ptx_kernel void @k{number}({', '.join(types)}) {{ ret void }}\n"
        text += f'kernel {name}({", ".join(values)})\n  from "k{number}"\n  const S = "\udcff{string}"\n  trust races "{string}"\n'
    (bench.folder / "app.contract").write_bytes(os.fsencode(text))
    link(bench, "link", bench.write("k.ll", code), "app.contract", "-o", "app.fer", "--header", 'a "*\n.hpp')
    (bench.folder / 'a "*\n.hpp').rename(bench.folder / "app.hpp")
    bench.write("main.cpp", '#define N 5\n#include "app.hpp"\nstatic_assert(N == 5 && sizeof(a____::final) == 52);')
    bench.shell(f"g++ -std=c++20 -trigraphs -Wall -Wextra -Werror -I{prefix}/include -fsyntax-only main.cpp")


@pytest.mark.parametrize("unit", ["", "unit.ptx", "unit.bc"])
def test_a_path_stays_a_path(bench, unit):
    folder = bench.folder / '\udcff\n" .global .b8 planted; ??) *\\'
    folder.mkdir()
    (folder / "k.cu").write_text(KERNEL)
    inputs = [f"{folder.name}/k.cu", bench.contract(CONTRACT)]
    if unit:
        link(bench, "compile", *inputs, "-o", unit)
    link(bench, "link", *([unit] if unit else inputs), "-o", "app.fer", "--header", "app.hpp")
    assert "planted" not in (bench.folder / "app.hpp").read_text()
    assert bench.bodies()["k"]["location"]["file"] == inputs[0].replace("\udcff", "\ufffd")
    assert bench.run("k").tolist() == [7]


def test_a_string_in_ptx_is_no_code_to_ptxas_either(bench):
    bench.link(bench.ptx("k.ptx", '.file 1 "a\\" nonsense //"\n.visible .entry k() { ret; }'))
    assert '.file 1 "a\\042 nonsense //"' in bench.final_ptx()


def test_a_reason_stays_in_its_comment(bench):
    bench.write(
        "k.ll",
        'define ptx_kernel void @k() { ret void }\n!ferrule.contracts = !{!0}\n!0 = !{!"kernel k()\\0A  trust races \\22a\\0Dnonsense\\00 */ \\FF\\5C\\5C\\22"}',
    )
    bench.ferrule("compile k.ll -o unit.ptx")
    bench.link("unit.ptx")
    assert bench.bodies()["k"]["verdicts"]["races"]["reason"] == "a?nonsense? */ ?\\"


FOLDERS = ["a b#$(shell touch planted)", "a;touch planted;", "a!=touch planted;", "a\\ b\\;c:|\t'\"", "\udcff%"]


@pytest.mark.parametrize("folder", FOLDERS, ids=ascii)
def test_make_reads_each_path_in_a_depfile_as_it_is(bench, folder):
    source = bench.folder / bench.ptx(f"{folder}/k.ptx", ".visible .entry k() { ret; }")
    link(bench, "link", f"{folder}/k.ptx", "-o", "app.fer", "--depfile", "app.d")
    bench.write("Makefile", "include app.d\napp.fer:\n\t@echo stale")
    assert bench.shell("make -s").stdout == ""
    os.utime(source, (2**32, 2**32))
    assert subprocess.run(["make", "-s"], cwd=bench.folder, capture_output=True).stdout == b"stale\n"
    assert not (bench.folder / "planted").exists()


def test_a_path_that_no_depfile_can_hold_is_refused(bench):
    source = bench.ptx("a\nb.ptx", ".visible .entry k() { ret; }")
    errors = bench.link(shlex.quote(source), "--depfile app.d", status=2)
    assert "a Makefile rule cannot name 'a\\x0ab.ptx', which has a line break in it" in errors


def test_a_path_cannot_pass_for_another_message(bench):
    assert bench.refuse(shlex.quote(bench.write("\x1b[2K\nk.ptx", "!"))).startswith("\\x1b[2K\\x0ak.ptx:1:1: error: ")
