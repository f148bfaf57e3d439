"""`ferrule link --tvm-ffi`, whose library is loaded by tvm-ffi alone."""

import re
import sys

from workbench import DEVICE

KERNELS = """
FERRULE_KERNEL() void saxpy(float a, Slice<float> x, Disjoint<float> y) {
  FERRULE_REQUIRES(x.size() == y.size());
  if (auto slot = y.mine()) *slot += a * x[slot.index()];
}
struct Pick { int index; float bias; };
FERRULE_KERNEL() void pick(Slice<float> x, Disjoint<float> y, Pick how) { if (auto slot = y.mine()) *slot = x[how.index] + how.bias; }
"""
OPEN = 'extern "C" __global__ void shape(int* y) { y[0] = gridDim.x, y[1] = blockDim.x; }'


def library(bench, name="app", source=KERNELS):
    inputs = [bench.write("k.simt.cpp", source), bench.write("open.cu", OPEN)]
    contract = bench.contract('kernel shape(y: write i32[2])\n  trust races "all threads store the same"')
    bench.link(*inputs, contract, f"--tvm-ffi {name}.so")
    (bench.folder / "app.fer").unlink()


def run(bench, script):
    bench.write("main.py", script, "import struct, sys, pytest, tvm_ffi\napp = tvm_ffi.load_module('./app.so')\n")
    return bench.shell(f"{sys.executable} main.py").stdout


def test_its_kernels_keep_their_checks(bench):
    library(bench)
    library(bench, "other", KERNELS.replace("+= a", "-= a"))
    script = f"""
        import torch
        x, y = torch.arange(4.0, device="{DEVICE}"), torch.ones(4, device="{DEVICE}")
        app.saxpy(2, x, y)
        tvm_ffi.load_module("./other.so").saxpy(0.5, x, y)
        assert y.tolist() == [1, 2.5, 4, 5.5]
        app.pick(x, y, struct.pack("if", 2, 0.5))
        assert y.tolist() == [2.5] * 4
        app.shape(sizes := torch.zeros(2, dtype=torch.int32, device="{DEVICE}"), 3, 5)
        assert sizes.tolist() == [3, 5]
        for arguments, message in [
            ((2, x, y[:3]), "cannot launch 'saxpy': 'y' must have extent 4"),
            ((2, x, x), "overlap"),
            ((2, x.double(), y), "'x' must hold f32, but holds f64"),
            ((2, x), "'y' is not given"),
            ((2, x, y, 1), "it takes 3 arguments, but is given 4"),
            (("two", x, y), "'a' must be a tensor, a number, bytes or None"),
        ]:
            with pytest.raises(ValueError, match=message):
                app.saxpy(*arguments)
        with pytest.raises(RuntimeError, match="index 9"):
            app.pick(x, y, struct.pack("if", 9, 0))
            app.ferrule_synchronize()
        assert "ferrule" not in sys.modules
        print(app.get_function_doc("saxpy"))
    """
    assert run(bench, script).startswith("kernel saxpy(a: f32, x: read f32[")


def test_on_a_gpu_it_needs_only_the_driver_and_takes_the_callers_stream(bench):
    library(bench)
    needed = " ".join(re.findall("NEEDED.*", bench.shell("readelf --dynamic app.so").stdout))
    assert "libc.so" in needed and not any(name in needed for name in ("ferrule", "stdc++", "tvm", "cuda"))
    assert all("__tvm_ffi_" in line for line in bench.shell("nm -D --defined-only app.so").stdout.splitlines())
    script = f"""
        import ctypes, numpy as np
        driver = ctypes.CDLL("{bench.ferrule("--prefix").stdout.strip()}/fake_gpu/libcuda.so.1")
        driver.fake_create_stream.restype = driver.fake_allocate.restype = ctypes.c_uint64
        driver.fake_work.restype = ctypes.POINTER(ctypes.c_uint64)

        def on_gpu():
            capsule, open_capsule = np.zeros(4, "f4").__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
            open_capsule.restype = ctypes.POINTER(ctypes.c_uint64)
            words = open_capsule(ctypes.py_object(capsule), b"dltensor")
            words[0], words[1] = driver.fake_allocate(1, ctypes.c_uint64(16)), 2 | 1 << 32
            return tvm_ffi.from_dlpack(capsule)

        with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda:1"), stream := driver.fake_create_stream(1)):
            app.pick(on_gpu(), on_gpu(), bytes(8))
        assert driver.fake_work(driver.fake_last_work())[:2] == [stream, 1]
        driver.fake_fail_check(driver.fake_last_work(), 7)
        with pytest.raises(RuntimeError, match="index 7"):
            app.ferrule_synchronize()
        assert "libferrule_compiler" not in open("/proc/self/maps").read() and driver.fake_misuses() == 0
    """
    run(bench, script)


def test_a_name_that_tvm_ffi_reserves_is_refused(bench):
    source = bench.write("k.simt.cpp", KERNELS.replace("saxpy", "_library_ctx"))
    assert "cannot export a kernel called '_library_ctx'" in bench.refuse(source, "--tvm-ffi app.so")
    assert not (bench.folder / "app.so").exists()
