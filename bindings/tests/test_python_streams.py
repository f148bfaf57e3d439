"""Which stream a launch from Python takes and what it waits for, as the fake driver sees it."""

import sys

import pytest

from python_kernels import linked

PRELUDE = """
import ctypes, sys, types, weakref, numpy as np, pytest, ferrule
from concurrent.futures import ThreadPoolExecutor
driver = ctypes.CDLL(DRIVER)
for name in ('create_stream', 'allocate', 'allocate_managed', 'allocate_pinned', 'map_pieces'):
    getattr(driver, f'fake_{name}').restype = ctypes.c_uint64
driver.fake_work.restype = ctypes.POINTER(ctypes.c_uint64)
saxpy = ferrule.load("app.fer").saxpy

class Array:
    def __init__(self, stream, gpu=0, size=4, claimed=4, address=None):
        data = (address or driver.fake_allocate(gpu, ctypes.c_uint64(4 * size)), False)
        self.__cuda_array_interface__ = dict(shape=(claimed,), typestr="<f4", data=data, stream=stream, version=3)

class Managed(np.ndarray):
    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__ | {"stream": self.stream}

def managed(allocate, stream):
    array = np.ndarray.__new__(Managed, 8, "f4", (ctypes.c_char * 32).from_address(allocate(32)))
    array.stream = stream
    return array

class CupyArray:
    # It has the attributes of CuPy's, and counts the times that its array interface is built.
    stream, built = 0, 0

    def __init__(self, gpu=0, claimed=4, address=None, step=4):
        address = address or driver.fake_allocate(gpu, ctypes.c_uint64(16))
        self.data = types.SimpleNamespace(ptr=address, device_id=gpu, mem=types.SimpleNamespace(ptr=address, size=16))
        self.shape, self.strides, self.dtype = (claimed,), (step,), np.dtype("f4")
        self._c_contiguous = step == 4

    @property
    def __cuda_array_interface__(self):
        CupyArray.built += 1
        return dict(shape=self.shape, strides=self.strides, typestr="<f4", data=(self.data.ptr, False), stream=self.stream or 2)

cuda = types.SimpleNamespace(get_current_stream=lambda gpu: types.SimpleNamespace(ptr=CupyArray.stream))
sys.modules["cupy"] = types.SimpleNamespace(ndarray=CupyArray, cuda=cuda)

def give_work(stream):
    return driver.fake_give_work(ctypes.c_uint64(stream))

def launch(x, y, **options):
    saxpy.on(**options)(1, x, y)
    work = driver.fake_last_work()
    return work, driver.fake_work(work)[0]

def waits(later, earlier):
    return driver.fake_waits_for(later, earlier) & 1

first, second, third = (driver.fake_create_stream(0) for _ in range(3))
"""

SCENES = {
    "a checked launch refuses a GPU's arrays and streams": """
        with pytest.raises(ferrule.ContractError, match="runs on the CPU device, but 'y' is on cuda:0"):
            saxpy.on(checked=True)(1, np.zeros(4, "f4"), Array(first))
        with pytest.raises(ferrule.ContractError, match="runs on the CPU device, which has no streams"):
            saxpy.on(checked=True, stream=first)
    """,
    "the array's stream is taken, and costs one event": """
        x = Array(first)
        assert launch(x, Array(first))[1] == first
        assert driver.fake_ordering_calls() == 1
        assert launch(Array(1), Array(None))[1] == 0
    """,
    "arrays of two streams are ordered both ways": """
        before = give_work(second)
        work, stream = launch(Array(first), Array(second))
        assert stream == first and waits(work, before) and waits(give_work(second), work)
    """,
    "a chosen stream waits for the arrays, and holds them": """
        x, before = Array(first), give_work(first)
        work, stream = launch(x, Array(third), stream=third)
        assert stream == third and waits(work, before) and not waits(give_work(first), work)
        x = weakref.ref(x)
        launch(Array(first), Array(first))
        assert x() is not None
        ferrule.synchronize()
        assert x() is None
    """,
    "a captured launch waits for nothing outside": """
        driver.fake_set_capturing(ctypes.c_uint64(third), ctypes.c_uint64(1))
        assert launch(Array(first), Array(first), stream=third)[1] == third
        assert launch(Array(first), Array(third))[1] == third
    """,
    "an array that names no stream is on the default one": """
        before = give_work(0)
        work, stream = launch(Array(None), Array(first))
        assert stream == first and waits(work, before) and waits(give_work(0), work)
        Array.__module__ = "numba.cuda"
        sys.modules["numba.core.config"] = types.SimpleNamespace(CUDA_PER_THREAD_DEFAULT_STREAM=1)
        assert launch(Array(None), Array(0))[1] == 2
    """,
    "a managed or mapped NumPy array is up to date before and after": """
        for allocate in (driver.fake_allocate_managed, driver.fake_allocate_pinned):
            x = managed(allocate, first)
            work, stream = launch(x[:4], x[4:])
            assert stream == first and driver.fake_is_finished(work) & 1
            assert not driver.fake_is_finished(launch(x[:4], x[4:], stream=second)[0]) & 1
            x[:], y, pending = 2, np.ones(8, "f4"), [driver.fake_last_work(), give_work(first), give_work(0)]
            saxpy(1, x, y)
            saxpy(1, x + 1, y)
            assert (y == 6).all() and all(driver.fake_is_finished(work) & 1 for work in pending)
    """,
    "pinned and mapped memory is a GPU's to use, as far as it goes": """
        pinned, grown = driver.fake_allocate_pinned(400), driver.fake_map_pieces(b"rr")
        assert launch(Array(first, claimed=100, address=pinned), Array(first, claimed=100, address=grown))[1] == first
        assert driver.fake_work(launch(Array(1, address=pinned), Array(1, gpu=1))[0])[1] == 1
        with pytest.raises(ferrule.ContractError, match="'x' spans 404 bytes, but its allocation ends after 400"):
            launch(Array(1, claimed=101, address=pinned), Array(1, claimed=101, address=grown))
    """,
    "a fault is left to its thread, unless that has ended or the caller only waits": """
        def fail():
            driver.fake_fail_check(launch(Array(first), Array(first))[0], 7)
        def synchronize_after_launch():
            launch(Array(second), Array(second))
            ferrule.synchronize()
        with ThreadPoolExecutor(1) as pool:
            for raise_it in (lambda: pool.submit(ferrule.synchronize).result(), ferrule.synchronize, lambda: ferrule.synchronize(first)):
                pool.submit(fail).result()
                synchronize_after_launch()
                ferrule.synchronize(second)
                with pytest.raises(ferrule.KernelFault, match="index 7"):
                    raise_it()
            pool.submit(fail).result()
        with pytest.raises(ferrule.KernelFault, match="index 7"):
            synchronize_after_launch()
    """,
    "arrays that are held are let go after a reset": """
        x = Array(first)
        launch(x, Array(first), stream=second)
        x = weakref.ref(x)
        driver.fake_reset(0)
        ferrule.synchronize()
        assert x() is None and launch(Array(1), Array(1))[1] == 0
    """,
    "CuPy's arrays go to its current stream, without their array interface": """
        CupyArray.stream = second
        assert launch(CupyArray(), CupyArray())[1] == second and CupyArray.built == 0
        CupyArray.stream = 0
        assert [launch(CupyArray(), CupyArray())[1] for _ in range(3)] == [2] * 3 and CupyArray.built == 1
        for x, message in [
            (CupyArray(claimed=5), "'x' spans 20 bytes, but its allocation ends after 16"),
            (CupyArray(claimed=2, step=8), r"'x' must have strides \\[1\\], but has \\[2\\]"),
            (CupyArray(claimed=2, step=6), "not whole elements"),
            (CupyArray(gpu=1), "'y' must be on cuda:1"),
        ]:
            with pytest.raises(ferrule.ContractError, match=message):
                launch(x, CupyArray(claimed=x.shape[0], address=driver.fake_allocate(0, ctypes.c_uint64(20))))
    """,
    "a CuPy array in managed memory goes where the others are": """
        CupyArray.stream = 1
        x = CupyArray(address=driver.fake_allocate_managed(16))
        assert driver.fake_work(launch(x, CupyArray(gpu=1))[0])[1] == 1
    """,
    "the GPU is the arrays'": """
        assert driver.fake_work(launch(Array(1, gpu=1), Array(1, gpu=1))[0])[1] == 1
        for x, options, message in [
            (Array(1, gpu=1), {}, "'y' must be on cuda:1, where the launch is, but is on cuda:0"),
            (Array(1, gpu=1), {"stream": first}, "'x' must be on cuda:0, where the launch is, but is on cuda:1"),
            (Array(1), {"stream": first, "device": "cuda:1"}, "the stream does not belong to cuda:1"),
            (np.zeros(4, "f4"), {}, "'x' must be on cuda:0, where the launch is, but is in host memory"),
            (Array(1), {"device": "cpu"}, "'x' must be in host memory, where the launch is, but is on cuda:0"),
            (Array(1, size=3), {}, "'x' spans 16 bytes, but its allocation ends after 12"),
        ]:
            with pytest.raises(ferrule.ContractError, match=message):
                launch(x, Array(1), **options)
    """,
}


@pytest.mark.parametrize("scene", SCENES)
def test_scene(bench, scene):
    linked().save(bench.folder / "app.fer")
    driver = f"{bench.ferrule('--prefix').stdout.strip()}/fake_gpu/libcuda.so.1"
    bench.write("scene.py", SCENES[scene] + "    assert driver.fake_misuses() == 0", f"DRIVER = {driver!r}{PRELUDE}")
    bench.shell(f"{sys.executable} scene.py")
