"""Which stream a launch from Python takes and what it waits for, as the stand-in driver sees it."""

import sys

import pytest

from python_kernels import linked

PRELUDE = """
import ctypes, weakref, numpy as np, pytest, ferrule
driver = ctypes.CDLL(DRIVER)
driver.fake_create_stream.restype = driver.fake_allocate.restype = ctypes.c_uint64
driver.fake_work.restype = ctypes.POINTER(ctypes.c_uint64)
saxpy = ferrule.load("app.fer").saxpy

class Array:
    def __init__(self, stream, gpu=0, size=4, claimed=4):
        data = (driver.fake_allocate(gpu, ctypes.c_uint64(4 * size)), False)
        self.__cuda_array_interface__ = dict(shape=(claimed,), typestr="<f4", data=data, stream=stream, version=3)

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
    "the array's stream is taken, and costs nothing": """
        x = Array(first)
        assert launch(x, Array(first))[1] == first
        assert driver.fake_ordering_calls() == 0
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
