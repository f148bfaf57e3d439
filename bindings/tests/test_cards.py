"""A module runs on every GPU that its architecture admits. The fake driver plays the cards."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import triton_samples as kernels
from launches import assert_near
from workbench import apply_kernel, elementwise, random

GEMM = Path(__file__).parents[2] / "docs/examples/tile/gemm.tile.cpp"
SHARED_KB = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227, 120: 99, 121: 99, 990: 99}

LAUNCH = """
import ctypes, json, sys
kernel, arrays, options = json.loads(sys.argv[1])
driver = ctypes.CDLL("libcuda.so.1")
driver.fake_allocate.restype = ctypes.c_uint64
driver.fake_work.restype = ctypes.POINTER(ctypes.c_uint64)
driver.fake_last_image.restype = driver.fake_last_entry.restype = ctypes.c_char_p
import ferrule

class Array:
    def __init__(self, typestr, *shape):
        shape, strides = shape if isinstance(shape[0], list) else (shape, None)
        data = (driver.fake_allocate(0, ctypes.c_uint64(1 << 20)), False)
        self.__cuda_array_interface__ = dict(shape=shape, typestr=typestr, data=data, strides=strides, version=3)

try:
    getattr(ferrule.load("app.fer"), kernel).on(**options)(*(Array(*array) for array in arrays))
except ferrule.Error as error:
    print(json.dumps({"error": str(error)}))
else:
    image = driver.fake_last_image()
    print(json.dumps({
        "entry": driver.fake_last_entry().decode(),
        "ptx": None if image.startswith(b"\\x7fELF") else image.decode(),
        "shared": driver.fake_work(driver.fake_last_work())[3],
        "grid": driver.fake_last_grid(),
        "cluster": driver.fake_last_cluster(),
    }))
"""
VECTORS = [("<f4", 8), ("<f4", 8)]


def matrices(size, result="<f4"):
    return [("<f2", 256, 128), ("<f2", 128, size), (result, 256, size)]


def with_card(bench, card):
    """The environment of a process whose GPUs are of this compute capability."""
    drivers = f"{bench.ferrule('--prefix').stdout.strip()}/fake_gpu"
    return os.environ | {"LD_LIBRARY_PATH": drivers, "FAKE_GPU": f"{card} {SHARED_KB[card] << 10}"}


def launch_on(bench, card, kernel, arrays, **options):
    """What the driver was given, or the error."""
    command = f"{sys.executable} {bench.write('launch.py', LAUNCH)} '{json.dumps([kernel, arrays, options])}'"
    return json.loads(bench.shell(command, env=with_card(bench, card)).stdout)


def architectures_of_ptxas(bench):
    return sorted(set(re.findall(r"'(sm_\w+)'", bench.shell("ptxas --help").stdout)))


def test_each_architecture_of_the_assembler_links_and_no_other(bench):
    source = """
        extern "C" __attribute__((global)) void which(int* y) {
          y[0] = 70000 + __CUDA_ARCH__;
        #ifdef __CUDA_ARCH_FAMILY_SPECIFIC__
          y[1] = 80000 + __CUDA_ARCH_FAMILY_SPECIFIC__;
        #endif
        }
        """
    known = architectures_of_ptxas(bench)
    bench.link(bench.write("which.cu", source), "--arch", ",".join(known))
    for name in known:
        ptx, number = bench.ferrule(f"inspect app.fer --ptx --arch {name}").stdout, int(name.strip("sm_af"))
        assert f".target {name}\n" in ptx and str(70000 + 10 * number) in ptx
        assert (str(80000 + 10 * number) in ptx) == name.endswith(("a", "f"))
    errors = bench.link("which.cu --arch sm_35", status=2)
    assert "'sm_35' is not an architecture that the ptxas of CUDA" in errors and "sm_80, sm_86" in errors


def test_a_family_target_serves_its_family(bench):
    inputs = bench.write("k.cu", apply_kernel("", "x[i]")), bench.contract(elementwise())
    bench.link(*inputs, "--arch sm_100f,sm_120f")
    for card in (100, 103, 120, 121):
        assert launch_on(bench, card, "apply", VECTORS)["ptx"] is None
    assert "needs --arch sm_110" in launch_on(bench, 110, "apply", VECTORS)["error"]


def test_code_for_the_chip_goes_before_code_for_its_family(bench):
    source = """
        #ifdef __CUDA_ARCH_SPECIFIC__
        __global__ void apply(const float*, float*, int) {}
        #else
        extern "C" __global__ void apply(const float*, float*, int) {}
        #endif
        """
    bench.link(bench.write("k.cu", source), bench.contract(elementwise()), "--arch sm_100a,sm_100f")
    assert [launch_on(bench, card, "apply", VECTORS)["entry"] for card in (100, 103)] == ["_Z5applyPKfPfi", "apply"]


def test_a_gpu_that_is_newer_than_the_toolkit_is_left_to_the_baselines_ptx(bench):
    inputs = f"{bench.write('k.cu', apply_kernel('', 'x[i]'))} {bench.contract(elementwise())}"
    for card, expected in [(90, ["sm_80", "sm_90a"]), (990, ["sm_80"])]:
        bench.ferrule(f"link {inputs} -o app.fer", env=with_card(bench, card))
        assert [body["architecture"] for body in bench.all_bodies("apply")] == expected


def test_a_tile_kernel_has_fewer_stages_where_there_is_less_shared_memory(bench):
    bench.link(bench.write("gemm.tile.cpp", GEMM.read_text().replace("bf16", "f16")), "--strict --arch sm_80")
    taken = {
        card: launch_on(bench, card, "gemm", matrices(256, "<f2"))["shared"] >> 10 for card in (80, 86, 89, 90, 120)
    }
    assert taken == {80: 144, 86: 96, 89: 96, 90: 144, 120: 96}
    assert "gemm (fallback)" in bench.ferrule("inspect app.fer").stdout

    a, b = random(130, 264, dtype=np.float16), random(264, 72, dtype=np.float16)
    y = bench.run(bench.all_bodies("gemm")[1]["entry"], "c", a=a, b=b, c=np.zeros((130, 72), np.float16))
    assert_near(y, np.float64(a) @ np.float64(b), 1e-3)

    bench.ferrule("compile gemm.tile.cpp -o unit.bc")
    bench.link("unit.bc --strict --arch sm_80")
    assert launch_on(bench, 86, "gemm", matrices(256, "<f2"))["shared"] == 96 << 10


def test_a_callees_shared_memory_counts_on_a_small_card(bench):
    kernel = """
        #include <ferrule/tile.hpp>
        extern "C" FERRULE_DEVICE float peek(Tensor<f16, 2> x);
        FERRULE_KERNEL() void gemm(Tensor<f16, 2> a, Tensor<f16, 2> b, Partition<float, 64, 128> c) {
          auto sum = full<float, 64, 128>(peek(a));
          for (auto [left, right] : pipeline<64>(a.rows_of(c), b.columns_of(c))) sum = mma(left, right, sum);
          c.store(sum);
        }
        """
    callee = """
        #include <ferrule/tile.hpp>
        extern "C" FERRULE_DEVICE float peek(Tensor<f16, 2> x) { return max(transpose(iota<128, 64>() * float(x(0, 0)))); }
        """
    bench.link(bench.write("k.tile.cpp", kernel), bench.write("peek.tile.cpp", callee), "--arch sm_80")
    large, small = (launch_on(bench, card, "gemm", matrices(128))["shared"] for card in (80, 86))
    assert large > 99 << 10 and small + (32 << 10) <= 99 << 10


def test_a_triton_kernel_has_fewer_stages_where_there_is_less_shared_memory(bench):
    contract = kernels.matmul_contract(128, 64, "option num_stages = 5", "option num_warps = 8")
    bench.link(bench.write("k.py", kernels.MATMUL), bench.contract(contract), "--arch sm_80")
    assert [launch_on(bench, card, "matmul", matrices(128))["shared"] >> 10 for card in (80, 86)] == [128, 96]
    assert "option num_stages = 4" in bench.all_bodies("matmul")[1]["contract"]
    a, b = random(128, 384, dtype=np.float16), random(384, 128, dtype=np.float16)
    assert_near(bench.run("matmul__fallback", a=a, b=b), np.float64(a) @ np.float64(b), 1e-4)


def test_a_plain_sm_90_module_gives_an_h100_its_own_code_and_newer_cards_the_fallback(bench):
    contract = kernels.matmul_contract(128, 64, "option num_ctas = 2", "option num_stages = 5")
    bench.link(bench.write("k.py", kernels.MATMUL), bench.contract(contract), "--arch sm_90")
    hopper = launch_on(bench, 90, "matmul", matrices(128))
    assert (hopper["entry"], hopper["ptx"], hopper["grid"], hopper["cluster"]) == ("matmul", None, 4, 2)
    for card in (100, 120):
        newer = launch_on(bench, card, "matmul", matrices(128))
        assert (newer["entry"], newer["grid"], newer["cluster"]) == ("matmul__fallback", 2, 0)
        bench.shell(f"ptxas -arch sm_{card} {bench.write('given.ptx', newer['ptx'])}")

    bench.link("k.py", bench.contract(contract.replace("grid m / M", "")), "--arch sm_90")
    assert [launch_on(bench, card, "matmul", matrices(128), grid=2)["grid"] for card in (90, 100)] == [4, 2]


@pytest.mark.parametrize(("factor", "images"), [("2", ["sm_90a", "sm_90"]), ("gain", ["sm_90"])])
def test_code_for_one_chip_is_kept_unless_it_would_copy_a_variable(bench, factor, images):
    declared = 'scale = ferrule.declare("device scale(x: f32) -> f32")\n@triton.jit'
    source = kernels.MATMUL.replace("@triton.jit", declared).replace("columns, total)\n", "columns, scale(total))\n")
    callee = f'__device__ float gain = 2;\nextern "C" __device__ float scale(float x) {{ return {factor} * x; }}'
    inputs = bench.write("k.py", source), bench.write("scale.cu", callee), bench.contract(kernels.matmul_contract())
    bench.link(*inputs, "--arch sm_90")
    described = json.loads(bench.ferrule("inspect app.fer --json").stdout)
    assert [image["architecture"] for image in described["images"]] == images


def test_a_compiled_unit_for_a_plain_architecture_holds_only_the_fallback(bench):
    inputs = f"{bench.write('k.py', kernels.MATMUL)} {bench.contract(kernels.matmul_contract())}"
    bench.ferrule(f"compile {inputs} --arch sm_90 -o unit.ptx")
    bench.link("unit.ptx app.contract --arch sm_90")
    assert "mma.sync" in launch_on(bench, 100, "matmul", matrices(64))["ptx"]


@pytest.mark.parametrize(
    ("architecture", "instruction", "version"),
    [
        ("sm_80", "", "7.0"),
        ("sm_90", "", "7.8"),
        ("sm_80", "discard.global.L2 [%address], 128;", "7.4"),
        ("sm_90", "discard.global.L2 [%address], 128; fence.proxy.async;", "8.0"),
    ],
)
def test_the_kept_ptx_has_the_lowest_version_that_assembles(bench, architecture, instruction, version):
    kernel = f".entry k(.param .u64 y) {{ .reg .u64 %address; ld.param.u64 %address, [y]; {instruction} ret; }}"
    bench.link(bench.write("k.ptx", kernel, ".version 8.8\n.target sm_80\n.address_size 64\n"), "--arch", architecture)
    ptx = bench.ferrule("inspect app.fer --ptx").stdout
    assert ptx.startswith(f".version {version}\n")
    lower = {"7.0": "6.5", "7.4": "7.3", "7.8": "7.7", "8.0": "7.8"}[version]
    bench.shell(f"ptxas -arch {architecture} {bench.write('lower.ptx', ptx.replace(version, lower, 1))}", status=255)


def test_a_descriptor_store_that_would_overrun_a_row_falls_back_or_is_refused(bench):
    inputs = bench.write("k.py", kernels.DESCRIBED_INCREMENT), bench.contract(kernels.DESCRIBED_INCREMENT_CONTRACT)
    whole, ragged = ([("<f4", [8, columns], [128, 4])] * 2 for columns in (12, 13))
    bench.link(*inputs, "--arch sm_80,sm_90a")
    for kernel in ("on_the_host", "on_the_device"):
        assert launch_on(bench, 90, kernel, whole)["ptx"] is None
        assert ".target sm_80" in launch_on(bench, 90, kernel, ragged)["ptx"]
    bench.link(*inputs, "--arch sm_90a")
    assert "'y' has rows of 52 bytes" in launch_on(bench, 90, "on_the_host", ragged)["error"]
