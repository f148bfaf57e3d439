"""The fixture through which the tests use the `ferrule` command, as a user would."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

DEVICE = os.environ.get("FERRULE_TEST_DEVICE", "cpu")
"""`cuda` runs the same tests on a GPU."""
ARCH = "sm_80" if DEVICE == "cpu" else "sm_90"
"""What the tests compile binaries for."""
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs FERRULE_TEST_DEVICE=cuda")
on_each_triton = pytest.mark.usefixtures("triton_release")

PTX_HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"
TRITON = "import triton\nimport triton.language as tl\nimport ferrule\n"
NUMBA = "import math\nfrom numba import cuda\nimport numba\nimport ferrule\n"


class Workbench:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text, header=""):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(header + textwrap.dedent(text).lstrip("\n"))
        return name

    def contract(self, text):
        return self.write("app.contract", text)

    def ptx(self, name, text):
        return self.write(name, text, PTX_HEADER)

    def source(self, name, text, form="cu", architecture="sm_80"):
        """CUDA C++ as it is, as nvcc's PTX, or as bitcode."""
        self.write(f"{name}.cu", text)
        if form == "ptx":
            self.shell(f"nvcc -arch={architecture} -std=c++20 -rdc=true -ptx {name}.cu")
        elif form == "bc":
            self.ferrule(f"compile {name}.cu -o {name}.bc")
        return f"{name}.{form}"

    def shell(self, command, status=0, timeout=300, **options):
        done = subprocess.run(
            shlex.split(command), cwd=self.folder, capture_output=True, text=True, timeout=timeout, **options
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def ferrule(self, arguments, status=0, **options):
        return self.shell(f"ferrule {arguments}", status, **options)

    def link(self, *inputs, status=0):
        return self.ferrule(f"link {' '.join(inputs)} -o app.fer", status).stderr

    def refuse(self, *inputs):
        """The errors of a link that must fail."""
        (self.folder / "app.fer").unlink(missing_ok=True)
        errors = self.link(*inputs, status=1)
        assert not (self.folder / "app.fer").exists()
        return errors

    def command(self, kernel, arguments, device=DEVICE):
        words = []
        for name, value in arguments.items():
            if isinstance(value, np.ndarray):
                np.save(self.folder / f"{name}.npy", value)
                value = f"{name}.npy"
            words.append(f"{name}={value}")
        return f"run app.fer {kernel} --device {device} {' '.join(words)}"

    def run(self, kernel, result="y", flags="", **arguments):
        device = "cpu" if "--checked" in flags else DEVICE
        self.ferrule(f"{self.command(kernel, arguments, device)} {flags} --save {result}=result.npy")
        return np.load(self.folder / "result.npy")

    def fault(self, kernel, device=DEVICE, **arguments):
        return self.ferrule(self.command(kernel, arguments, device), status=1).stderr

    def final_ptx(self):
        return self.ferrule("inspect app.fer --ptx --arch sm_80").stdout

    def bodies(self, file="app.fer"):
        functions = json.loads(self.ferrule(f"inspect {file} --json").stdout)["functions"]
        return {function["name"]: function["bodies"][0] for function in functions}

    def all_bodies(self, name, architecture=None):
        functions = json.loads(self.ferrule("inspect app.fer --json").stdout)["functions"]
        bodies = next(function["bodies"] for function in functions if function["name"] == name)
        return [body for body in bodies if architecture in (None, body["architecture"])]

    def verdicts(self):
        return {
            name: {subject: entry["verdict"] for subject, entry in body["verdicts"].items()}
            for name, body in self.bodies().items()
        }


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["FERRULE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation of Ferrule."""
    built = subprocess.run(["ferrule", "--prefix"], capture_output=True, text=True, check=True).stdout.strip()
    if not Path(built, "CMakeCache.txt").exists():
        return Path(built)
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", built, "--prefix", folder], capture_output=True, check=True)
    return folder


@pytest.fixture
def bench(tmp_path):
    return Workbench(tmp_path)


@pytest.fixture(params=["oldest", "newest"])
def triton_release(request, monkeypatch):
    """`./dev test` installs the oldest beside the tests, and the newest in an environment of its own."""
    if request.param == "oldest":
        return
    python = Path(sys.prefix, "triton/bin/python")
    if not python.exists():
        pytest.skip("the newest Triton is not installed")
    monkeypatch.setenv("FERRULE_PYTHON", str(python))


def random(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def elementwise(kernel="apply", x="f32", y="f32"):
    """The contract of a kernel that has a thread for each element."""
    return f"kernel {kernel}(x: read {x}[n], y: write {y}[n], n: i32)\n  block 128\n  grid ceil_div(n, 128)\n"


def apply_kernel(declarations, expression, x="float", y="float"):
    """CUDA C++ that stores `expression`, in terms of x[i], in y[i]."""
    return f"""{textwrap.dedent(declarations)}
extern "C" __global__ void apply(const {x}* x, {y}* y, int n) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = {expression};
}}
"""
