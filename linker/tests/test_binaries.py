"""Cubins, fatbins and LTO-IR as inputs."""

import json
import random as chance
import subprocess

import numpy as np
import pytest

from workbench import ARCH, apply_kernel, elementwise, needs_gpu, random

TARGET = f"--arch {ARCH}"
DOUBLE = apply_kernel("", "2 * x[i]")
CALLER = apply_kernel('extern "C" __device__ float triple(float);', "triple(x[i])")
CALLEE = 'extern "C" __device__ float triple(float x) { return 3 * x; }'
BODY = ("access", "aliasing", "barriers", "bounds", "races", "initialisation")


def binary(bench, name, text, form="cubin", flags=f"-arch={ARCH}"):
    flags += " -dlto" * (form == "ltoir")
    bench.shell(f"nvcc {flags} -{form} {bench.write(f'{name}.cu', text)} -o {name}.{form}")
    return f"{name}.{form}"


def relocatable(bench, name, text, form="cubin"):
    return binary(bench, name, text, form, f"-arch={ARCH} -rdc=true")


@pytest.mark.parametrize("form", ["cubin", "fatbin", "ltoir"])
def test_nothing_about_a_binary_is_proved(bench, form):
    inputs = (binary(bench, "k", DOUBLE, form), bench.contract(elementwise()), TARGET)
    bench.link(*inputs)
    assert bench.verdicts()["apply"] == dict.fromkeys(("signature", *BODY), "trusted")
    assert "its body is" in bench.refuse(*inputs, "--strict")


@pytest.mark.parametrize("form", ["cubin", "ltoir"])
def test_nothing_about_its_caller_is_proved(bench, form):
    bench.link(bench.source("k", CALLER), relocatable(bench, "f", CALLEE, form), bench.contract(elementwise()), TARGET)
    verdicts = bench.bodies()["apply"]["verdicts"]
    assert {verdicts[subject]["verdict"] for subject in BODY} == {"trusted"}
    assert "it calls 'triple'" in verdicts["bounds"]["reason"]


@pytest.mark.parametrize("form", ["cubin", "fatbin", "ltoir"])
@pytest.mark.parametrize(("old", "new"), [("n: i32", "n: i64"), (", n: i32", ""), ("n: i32", "n: i32, m: i32")])
def test_a_kernels_parameters_are_held_to_the_contract(bench, form, old, new):
    errors = bench.refuse(binary(bench, "k", DOUBLE, form), bench.contract(elementwise().replace(old, new)), TARGET)
    assert "'apply'" in errors
    assert f"k.{form}" in errors


def test_a_struct_that_lies_elsewhere_is_refused(bench):
    kernel = binary(bench, "k", 'struct alignas(16) S { int a[4]; }; extern "C" __global__ void k(int n, S s) {}')
    contract = "struct S align 16 { a: i32[4] }\nkernel k(n: i32, s: S)\n  block 1\n  grid 1\n"
    bench.link(kernel, bench.contract(contract), TARGET)
    errors = bench.refuse(kernel, bench.contract(contract.replace(" align 16", "")), TARGET)
    assert "is at byte 4 in its contract, but at byte 16 in k.cubin" in errors


def test_a_cubins_launch_bounds_are_held_to_the_contract(bench):
    kernel = binary(bench, "k", DOUBLE.replace("__global__", "__global__ __launch_bounds__(64)"))
    assert "64" in bench.refuse(kernel, bench.contract(elementwise()), TARGET)


@pytest.mark.parametrize("form", ["cubin", "ltoir"])
@pytest.mark.parametrize("side", ["caller", "callee"])
def test_prototypes_that_differ_are_refused(bench, form, side):
    """nvJitLink itself would link them."""
    wide = CALLEE.replace("float x", "double x")
    if side == "caller":
        inputs = relocatable(bench, "k", CALLER, form), bench.source("f", wide)
    else:
        inputs = bench.source("k", CALLER), relocatable(bench, "f", wide, form)
    assert "parameter 1 of 'triple'" in bench.refuse(*inputs, bench.contract(elementwise()), TARGET).replace("'x'", "1")


def test_what_a_cubin_lacks_is_named(bench):
    contract = bench.contract(elementwise())
    assert "'triple' is not defined" in bench.refuse(relocatable(bench, "k", CALLER), contract, TARGET)
    errors = bench.refuse(
        bench.source("k", CALLER), binary(bench, "f", CALLEE + DOUBLE.replace("apply", "b")), contract, TARGET
    )
    assert "f.cubin: this cubin exports only kernels" in errors


def test_a_cubin_for_another_gpu_is_refused_or_left_out(bench):
    inputs = binary(bench, "k", DOUBLE, flags="-arch=sm_90"), bench.contract(elementwise())
    assert "this is code for sm_90, but the link is for sm_80" in bench.refuse(*inputs, "--arch sm_80")
    assert "the module's part for sm_80 leaves out 'apply'" in bench.link(*inputs, "--arch sm_80,sm_90")
    assert bench.bodies()["apply"]["architecture"] == "sm_90"


def test_cubins_for_several_gpus_are_bodies_of_one_kernel(bench):
    cubins = [binary(bench, target, DOUBLE, flags=f"-arch={target}") for target in ("sm_80", "sm_90")]
    assert "warning" not in bench.link(*cubins, bench.contract(elementwise()), "--arch sm_80,sm_90")
    (kernel,) = json.loads(bench.ferrule("inspect app.fer --json").stdout)["functions"]
    bodies = [(body["architecture"], body["location"]["file"]) for body in kernel["bodies"]]
    assert bodies == [("sm_80", "sm_80.cubin"), ("sm_90", "sm_90.cubin")]


def test_the_cpu_device_refuses_machine_code_and_runs_the_rest(bench):
    other = bench.source("other", DOUBLE.replace("apply", "other"))
    contract = bench.contract(elementwise() + elementwise("other"))
    bench.link(binary(bench, "k", DOUBLE, flags="-arch=sm_80"), other, contract, "--arch sm_80")
    assert "it needs machine code from a cubin" in bench.fault("apply", "cpu", x=random(5))
    bench.ferrule(bench.command("other", {"x": random(5)}, "cpu") + " --save y=y.npy")
    assert np.array_equal(np.load(bench.folder / "y.npy"), 2 * random(5))


@pytest.mark.parametrize("form", ["ltoir", pytest.param("cubin", marks=needs_gpu)])
def test_a_launch_is_checked(bench, form):
    bench.link(binary(bench, "k", DOUBLE, form), bench.contract(elementwise()), TARGET)
    assert "'x'" in bench.fault("apply", x=random(5, dtype=np.float64))


@pytest.mark.parametrize(
    "packing", ["-no-compress", "-Xfatbin=-compress-all", "-Xfatbin=-compress-all --compress-mode=speed"]
)
def test_a_fatbin_gives_each_target_its_best_entry(bench, packing):
    codes = "-gencode arch=compute_80,code=compute_80 -gencode arch=compute_90,code=sm_90"
    bench.link(
        binary(bench, "k", DOUBLE, "fatbin", f"{codes} {packing}"), bench.contract(elementwise()), "--arch sm_80,sm_90"
    )
    assert ".entry apply" in bench.final_ptx()
    assert "only machine code is kept of 'apply'" in bench.ferrule("inspect app.fer --ptx --arch sm_90", 1).stderr
    assert np.array_equal(bench.run("apply", x=random(300)), 2 * random(300))


@pytest.mark.parametrize(
    ("caller", "callee"),
    [("ltoir", "cu"), ("cu", "ltoir"), ("ltoir", "ltoir")]
    + [
        pytest.param(*pair, marks=needs_gpu)
        for pair in [("cubin", "cu"), ("cu", "cubin"), ("cubin", "cubin"), ("fatbin", "ltoir")]
    ],
)
def test_calls_cross_into_and_out_of_binaries(bench, caller, callee):
    def make(name, text, form):
        return bench.source(name, text) if form == "cu" else relocatable(bench, name, text, form)

    bench.link(make("k", CALLER, caller), make("f", CALLEE, callee), bench.contract(elementwise()), TARGET)
    assert np.array_equal(bench.run("apply", x=random(300)), 3 * random(300))


@needs_gpu
def test_structs_and_variables_cross_into_a_cubin(bench):
    shared = 'struct Pair { char tag; double value; }; extern "C" __device__ Pair shift(Pair);\n'
    callee = "extern __device__ int step; __device__ Pair shift(Pair p) { return {char(p.tag + 1), p.value + step}; }"
    caller = apply_kernel(shared + "__device__ int step = 5;", "shift({1, x[i]}).value * shift({1, 0}).tag")
    inputs = bench.source("k", caller), relocatable(bench, "f", shared + callee), TARGET
    bench.link(
        *inputs, bench.contract(elementwise() + "struct Pair { tag: i8, value: f64 }\ndevice shift(p: Pair) -> Pair")
    )
    assert bench.run("apply", x=np.float32([1, 2])).tolist() == [12, 14]


@needs_gpu
def test_safe_code_that_a_cubin_calls_reports_its_faults(bench):
    callee = '#include <ferrule/simt.hpp>\nextern "C" FERRULE_DEVICE float triple(float x) { return Array{0.F, 3.F}[int(x)]; }'
    bench.link(
        relocatable(bench, "k", CALLER), bench.write("f.simt.cpp", callee), bench.contract(elementwise()), TARGET
    )
    assert bench.run("apply", x=np.float32([1, 0])).tolist() == [3, 0]
    assert "index 5 is out of bounds for extent 2" in bench.fault("apply", x=np.float32([1, 5]))


def test_a_struct_that_neither_side_describes_needs_a_contract(bench):
    shared = 'struct Pair { char tag; double value; }; extern "C" __device__ float first(Pair p)'
    caller = bench.source("k", apply_kernel(shared + ";", "first({1, x[i]})"), "ptx")
    inputs = caller, relocatable(bench, "f", shared + "{ return p.value; }"), TARGET
    assert "'first' needs a contract" in bench.refuse(*inputs, bench.contract(elementwise()))


def test_the_same_binaries_give_the_same_module(bench):
    inputs = bench.source("k", CALLER), relocatable(bench, "f", CALLEE), bench.contract(elementwise()), TARGET
    modules = [(bench.link(*inputs), (bench.folder / "app.fer").read_bytes()) for _ in range(2)]
    assert modules[0] == modules[1]


def test_a_cubin_may_lack_the_last_byte_which_cupy_drops(bench):
    inputs = binary(bench, "k", DOUBLE), bench.contract(elementwise()), TARGET
    bench.link(*inputs)
    whole, module = (bench.folder / "k.cubin").read_bytes(), (bench.folder / "app.fer").read_bytes()
    (bench.folder / "k.cubin").write_bytes(whole[:-1])
    bench.link(*inputs)
    assert (bench.folder / "app.fer").read_bytes() == module
    (bench.folder / "k.cubin").write_bytes(whole[:-2])
    assert "cut short" in bench.refuse(*inputs)


def test_a_cubin_can_be_inspected_but_not_compiled(bench):
    cubin = binary(bench, "k", DOUBLE)
    draft = bench.ferrule(f"inspect {cubin}").stdout
    assert "kernel apply(" in draft
    bench.link(cubin, bench.contract(draft), TARGET)
    assert "link it as it is" in bench.ferrule(f"compile {cubin} -o k.bc {TARGET}", 1).stderr


@pytest.mark.parametrize("form", ["cubin", "fatbin", "ltoir"])
def test_a_damaged_binary_is_refused_with_a_message(bench, form):
    whole = (bench.folder / binary(bench, "k", DOUBLE, form)).read_bytes()
    bad = bench.folder / f"bad.{form}"
    for data in (b"", b"not a binary", whole[:20], whole[: len(whole) // 2]):
        bad.write_bytes(data)
        assert bench.refuse(bad.name, TARGET).startswith(f"{bad.name}: error: ")
    dice = chance.Random(1)
    for _ in range(40):
        data = bytearray(whole)
        data[dice.randrange(len(data))] ^= 1 << dice.randrange(8)
        bad.write_bytes(data)
        done = subprocess.run(["ferrule", "inspect", bad, "--arch", ARCH], capture_output=True, timeout=300)
        assert done.returncode == 0 or (done.returncode == 1 and b"error: " in done.stderr), done.stderr
