"""nvcc's flags, on the command line and in compile_commands.json."""

import json
import re

import numpy as np
import pytest

import ferrule
from workbench import apply_kernel, elementwise, random

ARITHMETIC = "expf(x[i]) / x[0] + sqrtf(x[i]) * x[0]"
SCALED = apply_kernel('#include "factor.h"', "FACTOR * x[i] + OFFSET")


def opcodes(bench):
    return set(re.findall(r"^\s*([a-z]\S*\.f32)\s", bench.final_ptx(), re.MULTILINE))


@pytest.mark.parametrize(
    ("flags", "wanted", "unwanted"),
    [
        ("", {"div.rn.f32", "sqrt.rn.f32", "fma.rn.f32"}, {"div.approx.ftz.f32"}),
        ("--use_fast_math", {"div.approx.ftz.f32", "sqrt.approx.ftz.f32", "ex2.approx.ftz.f32"}, {"fma.rm.ftz.f32"}),
        ("-prec-sqrt=true -use_fast_math", {"div.approx.ftz.f32", "sqrt.rn.ftz.f32"}, set()),
        ("--ftz true", {"div.rn.ftz.f32", "sqrt.rn.ftz.f32"}, {"div.rn.f32"}),
        ("--prec-div=false", {"div.full.f32", "sqrt.rn.f32"}, {"div.rn.f32"}),
        ("-fmad=false", {"mul.rn.f32", "add.rn.f32"}, set()),
    ],
)
def test_a_flag_chooses_the_arithmetic(bench, flags, wanted, unwanted):
    bench.link(bench.write("a.cu", apply_kernel("", ARITHMETIC)), bench.contract(elementwise()), flags)
    assert wanted <= opcodes(bench)
    assert not unwanted & opcodes(bench)
    x = abs(random(9))
    np.testing.assert_allclose(bench.run("apply", x=x), np.exp(x) / x[0] + np.sqrt(x) * x[0], rtol=1e-5)


def test_flushing_reaches_neither_another_file_nor_assembly(bench):
    bench.write("exact.cu", 'extern "C" __device__ float exact(float x) { return fmaxf(x + x, 0); }')
    declarations = 'extern "C" __device__ float exact(float);\n__device__ float written(float x) { asm("add.f32 %0, %0, %0;" : "+f"(x)); return x; }'
    bench.write(
        "fast.cu", apply_kernel(declarations, "i == 0 ? fmaxf(x[i] + x[i], 0) : i == 1 ? exact(x[i]) : written(x[i])")
    )
    bench.write(
        "compile_commands.json",
        json.dumps([{"directory": str(bench.folder), "file": "fast.cu", "command": "nvcc -ftz=true -c fast.cu"}]),
    )
    bench.link("fast.cu exact.cu", bench.contract(elementwise()))
    tiny = np.float32(1e-40)
    assert bench.run("apply", x=np.full(3, tiny)).tolist() == [0, 2 * tiny, 2 * tiny]


def test_a_builds_own_command_line_is_accepted(bench):
    bench.write("include/factor.h", "#define FACTOR 3")
    bench.write("first.h", "#define OFFSET 1")
    flags = "-O3 -std=c++17 -lineinfo --expt-relaxed-constexpr -Xcompiler -fPIC,-Wall -Xptxas -v --threads 4 -rdc=true -isystem include"
    flags += " -include first.h -DFACTOR=5 -UFACTOR -gencode arch=compute_80,code=sm_80 -arch=sm_90 -maxrregcount=40"
    bench.link(bench.write("a.cu", SCALED), bench.contract(elementwise()), flags)
    assert (bench.run("apply", x=np.ones(2, np.float32)) == 4).all()
    assert ".maxnreg 40" in bench.ferrule("inspect app.fer --ptx --arch sm_90").stdout


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("-ftz=yes", "-ftz takes true or false, not 'yes'"),
        ("-maxrregcount", "needs a value"),
        ("--use-fast-math", "did you mean '--use_fast_math'"),
        ("-arch=all", "'all' is not an architecture"),
    ],
)
def test_a_wrong_flag_is_refused(bench, flag, message):
    assert message in bench.ferrule(f"link {bench.write('a.cu', '')} -o app.fer {flag}", 2).stderr


@pytest.fixture
def project(bench):
    """As CMake leaves one: the database is in build/, and the include folders are in a response file."""
    bench.write("src/a.cu", SCALED)
    bench.write("my include/factor.h", "#define FACTOR 3")
    bench.write("build/includes.rsp", '-I"../my include"')
    bench.contract(elementwise())
    command = 'ccache /usr/bin/nvcc -forward-unknown-to-host-compiler "-DOFFSET=fmaxf(1\\\\,0)" --options-file includes.rsp -fPIC -Werror "--generate-code=arch=compute_52,code=[compute_52,sm_52]" -x cu -c ../src/a.cu -o a.o'
    entries = [
        {"directory": str(bench.folder / "build"), "file": file, "command": words}
        for file, words in (("../a.cu", "nvcc -DOFFSET=9"), ("../src/a.cu", command))
    ]
    (bench.folder / "build/compile_commands.json").write_text(json.dumps(entries), encoding="utf-8-sig")


def test_a_file_takes_its_flags_from_the_nearest_database_and_then_from_the_command_line(bench, project):
    ones = np.ones(2, np.float32)
    bench.link("src/a.cu app.contract --depfile app.d")
    assert (bench.run("apply", x=ones) == 4).all()
    assert "compile_commands.json" in (bench.folder / "app.d").read_text()
    assert "takes its flags from" in bench.ferrule("inspect src/a.cu").stdout
    bench.link("src/a.cu app.contract -DOFFSET=2")
    assert (bench.run("apply", x=ones) == 5).all()
    assert "'factor.h' file not found" in bench.refuse("src/a.cu --compile-commands none")


def test_a_database_can_be_named(bench, project):
    (bench.folder / "build/compile_commands.json").rename(bench.folder / "flags.json")
    bench.link("src/a.cu --compile-commands flags.json")
    assert "has no entry for this file" in bench.link(
        bench.write("b.cu", apply_kernel("", "1")), "--compile-commands flags.json"
    )
    assert "not a compilation database" in bench.refuse("b.cu --compile-commands", bench.write("bad.json", "[{"))
    assert "missing.json" in bench.refuse("b.cu --compile-commands missing.json")


def test_python_passes_flags_on_and_notices_a_new_database(bench):
    source = bench.write("a.cu", apply_kernel("#ifndef OFFSET\n#define OFFSET 0\n#endif", "x[i] + OFFSET"))
    inputs = [bench.folder / source, bench.folder / bench.contract(elementwise())]

    def offset(**options):
        ferrule.link(inputs, **options).apply(np.zeros(1, np.float32), y := np.zeros(1, np.float32))
        return y[0]

    assert offset() == 0
    assert offset(nvcc_flags="-O3 -DOFFSET=1") == 1
    bench.write(
        "compile_commands.json",
        json.dumps([{"directory": str(bench.folder), "file": source, "arguments": ["nvcc", "-D", "OFFSET=2", source]}]),
    )
    assert offset() == 2
    assert offset(compile_commands="none") == 0


@pytest.mark.parametrize("order", ["fast.cu exact.cu", "exact.cu fast.cu"])
def test_an_inline_function_computes_as_each_file_says(bench, order):
    for name in ("fast", "exact"):
        source = apply_kernel("inline __device__ float twice(float x) { return x + x; }", "twice(x[i])")
        bench.write(f"{name}.cu", source.replace("apply", name))
    entry = {"directory": str(bench.folder), "file": "fast.cu", "command": "nvcc --use_fast_math -c fast.cu"}
    bench.write("compile_commands.json", json.dumps([entry]))
    bench.link(order, bench.contract(elementwise("fast") + elementwise("exact")))
    tiny = np.full(1, 1e-40, np.float32)
    assert (bench.run("fast", x=tiny), bench.run("exact", x=tiny)) == (0, 2 * tiny)


def test_macros_are_as_under_nvcc(bench):
    bench.write("library/factor.h", "#if defined(__NVCC__) && !defined(__USE_FAST_MATH__)\n#define FACTOR 3\n#endif")
    bench.link(
        bench.write("a.cu", SCALED), bench.contract(elementwise()), "-isystem library -UOFFSET -DOFFSET=max(1,0)"
    )
    assert bench.bodies()["apply"]["language"] == "CUDA C++"
    assert (bench.run("apply", x=np.ones(2, np.float32)) == 4).all()
