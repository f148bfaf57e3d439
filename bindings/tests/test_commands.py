import json
import os

import numpy as np
import pytest

from workbench import NUMBA, PTX_HEADER, TRITON, Workbench, apply_kernel, elementwise, random

SAXPY = """extern "C" __global__ void saxpy(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
"""
PLAIN = """struct Step { char sign; double by[2]; };
__global__ void plain(const Step* steps, Step extra, double* y) { y[threadIdx.x] = steps[threadIdx.x].by[1] * extra.sign; }
"""
CONTRACT = "kernel saxpy(a: f32, x: read f32[n], y: mut f32[n], n: i32)\n  block 256\n  grid ceil_div(n, 256)\n"
STEP = np.dtype([("sign", "i1"), ("by", "f8", 2)], align=True)


@pytest.fixture(scope="module")
def saxpy(tmp_path_factory):
    bench = Workbench(tmp_path_factory.mktemp("saxpy"))
    bench.link(bench.source("saxpy", SAXPY), bench.source("plain", PLAIN), bench.contract(CONTRACT))
    return bench


@pytest.mark.parametrize("command", ["link", "compile", "inspect", "run", "doctor"])
def test_each_command_has_help(bench, command):
    assert f"\n  {command} " in bench.ferrule("--help").stdout
    assert bench.ferrule(f"{command} --help").stdout.startswith(f"usage: ferrule {command}")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("lnik", 2, "unknown command 'lnik'; did you mean 'link'?"),
        ("link saxpy.cu", 2, "no output is given"),
        ("link saxpy.cu -o a.fer --stirct", 2, "unknown flag '--stirct'; did you mean '--strict'?"),
        ("link saxpy.cu -o a.fer --arch hopper", 2, "'hopper' is not an architecture"),
        ("link saxpy.cu -o a.fer --arch sm_81", 2, "'sm_81' is not an architecture that the ptxas of CUDA"),
        ("link saxpy.cu -o ./saxpy.cu", 2, "is an input, and cannot be an output too"),
        ("link saxpy.cu -o missing/a.fer", 2, "cannot write 'missing/a.fer': No such file or directory"),
        ("link absent.cu -o a.fer", 1, "cannot read 'absent.cu': No such file or directory"),
        ("link notes.txt -o a.fer", 1, "notes.txt: error: unknown kind of input"),
        ("compile saxpy.cu -o unit.o", 2, "must end in .ptx or .bc"),
        ("run app.fer saxpi", 1, "the module has no kernel 'saxpi'; did you mean 'saxpy'?"),
        ("run app.fer saxpy --device tpu", 2, "unknown device 'tpu'"),
        ("run app.fer saxpy --device cuda:99", 2, "error: there is no"),
        ("run saxpy.cu saxpy", 1, "saxpy.cu: error: this is not a Ferrule module"),
        ("run app.fer saxpy b=1", 1, "'saxpy' has no parameter 'b'"),
        ("run app.fer saxpy a=two", 1, "'a' must be a number, but is given 'two'"),
        ("run app.fer saxpy x=saxpy.cu", 1, "saxpy.cu: error: this is not a .npy file"),
    ],
)
def test_mistakes_get_a_message_and_the_right_status(saxpy, arguments, status, message):
    done = saxpy.ferrule(arguments, status)
    assert message in done.stderr
    assert not done.stdout


def test_a_missing_toolkit_is_an_environment_error(saxpy):
    environment = os.environ | {"CUDA_HOME": str(saxpy.folder)}
    assert "lacks bin/ptxas" in saxpy.ferrule("link saxpy.cu -o a.fer", 2, env=environment).stderr
    assert "toolkit     missing: CUDA_HOME" in saxpy.ferrule("doctor", 2, env=environment).stdout
    assert "toolkit     CUDA 1" in saxpy.ferrule("doctor").stdout


def test_a_failed_link_leaves_the_earlier_output(bench):
    bench.write("app.fer", "earlier")
    bench.link(bench.ptx("bad.ptx", "nonsense"), status=1)
    assert sorted(path.name for path in bench.folder.iterdir()) == ["app.fer", "bad.ptx"]
    assert (bench.folder / "app.fer").read_text() == "earlier"


def test_run_never_changes_an_input_and_prints_what_is_not_saved(saxpy):
    command = saxpy.command("saxpy", {"a": 2, "x": np.arange(10, dtype=np.float32), "y": np.full(10, 0.5, np.float32)})
    assert saxpy.ferrule(command).stdout == "y: f32[10] = 0.5, 2.5, 4.5, 6.5, 8.5, 10.5, 12.5, 14.5, ...\n"
    assert "is an input" in saxpy.ferrule(f"{command} --save y=y.npy", 2).stderr
    assert np.load(saxpy.folder / "y.npy").tolist() == [0.5] * 10


def test_an_empty_grid_launches_nothing(saxpy):
    assert saxpy.run("saxpy", a=1, x=random(0), y=random(0)).shape == (0,)


def test_big_endian_and_column_major_files_give_the_same_result(bench):
    contract = elementwise().replace("[n]", "[2, 3, 4]") + "  requires n == 24"
    bench.link(bench.source("k", apply_kernel("", "x[i]")), bench.contract(contract))
    x = random(2, 3, 4)
    np.testing.assert_array_equal(bench.run("apply", x=np.asfortranarray(x.astype(">f4")), n=24), x)


def test_a_truncated_array_is_refused(saxpy):
    command = saxpy.command("saxpy", {"a": 2, "x": random(9), "y": random(9)})
    os.truncate(saxpy.folder / "x.npy", 140)
    assert (
        "x.npy: error: this .npy file has 12 bytes of data, which does not fit its shape (9,)"
        in saxpy.ferrule(command, 1).stderr
    )


def test_a_kernel_without_a_contract_runs_with_structs_and_a_given_shape(saxpy):
    steps = np.array([(0, (1, 2)), (0, (3, 4))], STEP)
    arguments = {"steps": steps, "extra": np.array((-2, (0, 0)), STEP), "y": np.zeros(2)}
    assert saxpy.run("plain", flags="--grid 1 --block 2", **arguments).tolist() == [-4, -8]
    assert saxpy.run("plain", "steps", flags="--grid 1 --block 2", **arguments).tobytes()[8:24] == steps.tobytes()[8:24]
    assert "no 'grid' clause" in saxpy.fault("plain", **arguments)
    moved = np.zeros(2, [("by", "f8", 2), ("sign", "i1"), ("", "V7")])
    assert "field 'by' is at offset 8 in one and 0 in the other" in saxpy.fault("plain", **arguments | {"steps": moved})


def test_inspect_of_a_source_prints_a_contract_that_links(saxpy):
    draft = saxpy.ferrule("inspect plain.cu").stdout
    assert draft.startswith("struct Step { sign: i8, by: f64[2] }\n")
    saxpy.ferrule(f"link plain.cu {saxpy.write('draft.contract', draft)} -o draft.fer")


def test_inspect_json_has_a_body_for_each_architecture(saxpy):
    saxpy.ferrule("link saxpy.cu app.contract --arch sm_80,sm_90a -o both.fer")
    functions = json.loads(saxpy.ferrule("inspect both.fer --json").stdout)["functions"]
    bodies = next(function["bodies"] for function in functions if function["name"] == "saxpy")
    assert [(body["architecture"], body["language"], body["grid"]) for body in bodies] == [
        ("sm_80", "CUDA C++", ["ceil_div(n, 256)"]),
        ("sm_90a", "CUDA C++", ["ceil_div(n, 256)"]),
    ]


def test_scratch_memory_is_provided(bench):
    kernel = 'extern "C" __global__ void k(int* y, int* scratch) { scratch[blockIdx.x] = 7; y[blockIdx.x] = ((volatile int*)scratch)[blockIdx.x]; }'
    bench.link(
        bench.source("k", kernel),
        bench.contract("kernel k(y: write i32[3])\n  block 1\n  grid 3\n  recipe y, scratch(4)"),
    )
    assert bench.run("k").tolist() == [7, 7, 7]


SAVED_FILES = {
    "main.cu": apply_kernel('extern "C" __device__ float a(float), b(float), c(float); // COMMENT', "a(b(c(x[i])))"),
    "a.ptx": f"// COMMENT\n{PTX_HEADER}.visible .func (.reg .f32 r) a(.reg .f32 x) {{\n  add.f32 r, x, 1.0;\n}}\n"
    ".visible .entry idle() {\n  ret; // COMMENT\n}\n",
    "b.ll": "; COMMENT\ndefine float @b(float %x) {\n  %y = fmul float %x, 2.0\n  ret float %y\n}\n",
    "c.py": f"# COMMENT\n{NUMBA}{TRITON}@cuda.jit(device=True)\ndef c(x):\n  return -x\n@triton.jit\ndef rest(n):\n  pass  # COMMENT\n",
    "app.contract": f"# COMMENT\n{elementwise()}device c(x: f32) -> f32\nkernel rest(n: i32)\n",
}


def test_files_as_people_save_them_give_the_same_result(bench):
    folder = bench.folder / "my kernels é"
    folder.mkdir()
    for name, text in SAVED_FILES.items():
        text = text.replace("COMMENT", "größe ≤ 1").replace("  ", "\t").rstrip("\n").replace("\n", "\r\n")
        (folder / name).write_bytes(text.encode("utf-16" if name == "app.contract" else "utf-8-sig"))
    bench.link(*(f"'{folder.name}/{name}'" for name in SAVED_FILES))
    x = random(20)
    np.testing.assert_allclose(bench.run("apply", x=x), 1 - 2 * x, rtol=1e-6)
