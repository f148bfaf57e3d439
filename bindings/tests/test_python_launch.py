"""Launches from Python on NumPy's arrays, and what is refused."""

import array
import ctypes
import gc
import inspect
import os
import re
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import ferrule

BODY = np.dtype([("kind", "i1"), ("place", "f4", 2), ("mass", "f8")], align=True)


def floats(*shape):
    """Aligned to 64 bytes."""
    count = int(np.prod(shape))
    room = np.empty(count + 16, np.float32)
    values = room[-room.ctypes.data % 64 // 4 :][:count]
    values[:] = np.arange(count)
    return values.reshape(shape)


def frozen(values):
    values.flags.writeable = False
    return values


class OnlyDLPack:
    def __init__(self, values, adjust=None):
        self.values, self.adjust = values, adjust

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __dlpack__(self, **options):
        capsule = self.values.__dlpack__(**options)
        if self.adjust:
            pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
                ("PyCapsule_GetPointer", ctypes.pythonapi)
            )
            self.adjust((ctypes.c_uint64 * 6).from_address(pointer(capsule, b"dltensor_versioned") + 32))
        return capsule


def test_kernels_have_signatures_docstrings_and_keywords(app):
    assert str(inspect.signature(app.shift)) == (
        "(x: 'read f32[rows, n] align 16', bias: 'read f32[n] optional', y: 'write f32[rows, n]', *, n: 'i32' = Ellipsis) -> None"
    )
    assert "requires n <= 32" in app.shift.on(device="cpu").__doc__
    assert "saxpy" in dir(app) and app["saxpy"] is app.saxpy
    y = floats(2, 4)
    app.shift(floats(2, 4), y=y, bias=floats(4), n=4)
    assert y.tolist() == [[0, 2, 4, 6], [4, 6, 8, 10]]
    app.shift(floats(2, 4), None, y)
    app.pick(floats(9), y[0], lambda_=8)
    assert y.tolist() == [[8] * 4, [4, 5, 6, 7]]
    with pytest.raises(AttributeError, match=r"no kernel 'saxby'; it has .*saxpy"):
        app.saxby  # noqa: B018


@pytest.mark.parametrize("a", [2, 2.0, np.float64(2), np.float16(2), np.int8(2), ml_dtypes.bfloat16(2), np.array(2.0)])
def test_numbers_are_converted(app, a):
    y = floats(3)
    app.saxpy(a, floats(3), y)
    assert y.tolist() == [0, 3, 6]


@pytest.mark.parametrize("x", [floats(2, 3).T, floats(6, 4)[::-2, 1:3], np.broadcast_to(floats(2), (3, 2))])
@pytest.mark.parametrize("wrap", [lambda x: x, OnlyDLPack])
def test_strides_reach_a_kernel_that_takes_them(app, x, wrap):
    y = floats(6)
    app.flatten(wrap(x), wrap(y))
    assert y.tolist() == x.ravel().tolist()


def test_other_kinds_of_array(app):
    def move_start_into_offset(words):
        words[0], words[5] = words[0] - 64, 64

    y = array.array("f", [1, 1, 1])
    app.saxpy(1, OnlyDLPack(floats(3), move_start_into_offset), y)
    assert y.tolist() == [1, 2, 3]
    app.widen(np.array([0.5, 1.5, 256], ml_dtypes.bfloat16), y)
    assert y.tolist() == [0.5, 1.5, 256]
    app.saxpy(1, floats(0), floats(0))


class CBody(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int8), ("place", ctypes.c_float * 2), ("mass", ctypes.c_double))


@pytest.mark.filterwarnings("ignore:A builtin ctypes object")
@pytest.mark.parametrize(
    "extra",
    [
        (1, [0, 20], 300),
        {"mass": 300, "kind": np.int64(1), "place": (0, 20)},
        np.array([(1, (0, 20), 300)], BODY)[0],
        CBody(1, (0, 20), 300),
    ],
)
def test_structs(app, extra):
    y = np.zeros(1)
    app.weigh(np.array([(0, (0, 0), 4000)], BODY), extra, 2**64 - 1, y)
    assert y[0] == 4322


def weigh(app, bodies=BODY, extra=(0, (0, 0), 0), big=0):
    app.weigh(np.zeros(1, bodies), extra, big, np.zeros(1))


SWAPPED = np.dtype(
    {"names": ["kind", "place", "mass"], "formats": ["i1", ("f4", 2), "f8"], "offsets": [0, 16, 8], "itemsize": 24}
)
REFUSALS = {
    "'x' must hold f32, but holds f64": lambda app, y: app.saxpy(1, np.zeros(8), y),
    "'x' holds elements of type '>f4'": lambda app, y: app.saxpy(1, np.zeros(8, ">f4"), y),
    "'x' holds elements of type 'object'": lambda app, y: app.saxpy(1, np.zeros(8, object), y),
    "'x' must hold f32, but holds complex64": lambda app, y: app.saxpy(1, OnlyDLPack(np.zeros(8, "c8")), y),
    "'x' must have 1 dimension, but has shape [2, 4]": lambda app, y: app.saxpy(1, floats(2, 4), y),
    "'y' must have extent 7 on axis 0": lambda app, y: app.saxpy(1, floats(7), y),
    "'x' must have strides [1], but has [2]": lambda app, y: app.saxpy(1, floats(16)[::2], y),
    "'x' must have strides [1], but has [-1]": lambda app, y: app.saxpy(1, floats(8)[::-1], y),
    "'x' must have strides [1], but has [0]": lambda app, y: app.saxpy(1, np.broadcast_to(floats(1), 8), y),
    "'x' must have strides [4, 1], but has [1, 2]": lambda app, y: app.shift(floats(4, 2).T, None, y.reshape(2, 4)),
    "'x' has strides of [5] bytes": lambda app, y: app.saxpy(1, np.zeros(8, "f4, i1")["f0"], y),
    "'x' has a mask": lambda app, y: app.saxpy(1, np.ma.array(floats(8)), y),
    "'x' must be aligned to 16 bytes": lambda app, y: app.shift(floats(9)[1:].reshape(2, 4), None, y.reshape(2, 4)),
    "'x' and 'y' overlap, and 'y' is written": lambda app, y: app.saxpy(1, y[:5], y[3:]),
    "'y' is written, but the array is read-only": lambda app, y: app.saxpy(1, floats(8), frozen(y)),
    "'y' is written, but the array is read-only\n": lambda app, y: app.saxpy(1, floats(8), OnlyDLPack(frozen(y))),
    "'x' must be an array, but is given a value of type 'list'": lambda app, y: app.saxpy(1, [0.0] * 8, y),
    "'x' must be an array, but is given none": lambda app, y: app.saxpy(1, None, y),
    "'a' must be f32, but is given a value of type 'str'": lambda app, y: app.saxpy("1", floats(8), y),
    "'a' must fit f32, but is given an array": lambda app, y: app.saxpy(floats(1), floats(8), y),
    "'a' must fit f32, but is given the float 1e+39": lambda app, y: app.saxpy(1e39, floats(8), y),
    "'lambda' must fit i32, but is given 2147483648": lambda app, y: app.pick(floats(8), y, 2**31),
    "'lambda' must fit i32, but is given the float 1": lambda app, y: app.pick(floats(8), y, 1.0),
    "'big' must fit u64, but is given an integer of 65 bits": lambda app, y: weigh(app, big=2**64),
    "'big' must fit u64, but is given -1": lambda app, y: weigh(app, big=-1),
    "must fit i32, but is 2147483648": lambda app, y: app.flatten(np.broadcast_to(floats(1), (2**31, 1)), y),
    "field 'mass' is at offset 16 in one and 8 in the other": lambda app, y: weigh(app, bodies=SWAPPED),
    "'extra' must have i8 at 'kind', but is given 200": lambda app, y: weigh(app, extra=(200, (0, 0), 0)),
    "'extra' must have f32[2] at 'place'": lambda app, y: weigh(app, extra=(0, (0,), 0)),
    "'extra' must have the fields kind, place, mass": lambda app, y: weigh(app, extra={"kind": 0}),
    "it requires n <= 32 (n = 33 from 'x')": lambda app, y: app.shift(floats(1, 33), None, floats(1, 33)),
    "'x' must have extent 3 on axis 1 (n = 3)": lambda app, y: app.shift(floats(2, 4), None, y.reshape(2, 4), n=3),
    "can be given only by name": lambda app, y: app.shift(floats(2, 4), None, y.reshape(2, 4), 4),
    "grid must be one integer, but is (1, 1)": lambda app, y: app.saxpy.on(grid=(1, 1)),
    "'y' is not given": lambda app, y: app.saxpy(1, y),
    "'a' is given twice": lambda app, y: app.saxpy(1, floats(8), y, a=1),
    "no parameter 'stream'; write .on(stream=...)": lambda app, y: app.saxpy(1, floats(8), y, stream=0),
    "has a 'grid' clause, and the caller gives another size": lambda app, y: app.saxpy.on(grid=2)(1, floats(8), y),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_says_why_and_nothing_runs(app, message):
    y = floats(8)
    with pytest.raises(ferrule.ContractError, match=rf"^cannot launch '\w+': .*{re.escape(message)}"):
        REFUSALS[message](app, y)
    assert y.tolist() == list(range(8))


def test_options_add_up(app):
    total = np.zeros(1, np.int32)
    app.count.on(grid=3).on(device="cpu")(total)
    assert total[0] == 96


def test_a_fault_is_raised_and_the_module_goes_on(app):
    y = floats(1)
    with pytest.raises(
        ferrule.KernelFault, match=r"safe\.simt\.cpp:\d+:\d+: .*'pick' faulted: index 5 is out of bounds"
    ):
        app.pick(floats(5), y, 5)
    app.pick(floats(5), y, 4)
    assert y[0] == 4


def test_a_fault_is_raised_by_the_launch_that_caused_it(app):
    def count_faults(index):
        faults = 0
        for _ in range(300):
            try:
                app.pick(floats(5), floats(1), index)
            except ferrule.KernelFault:
                faults += 1
        return faults

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(count_faults, (5, 4))) == [300, 0]


def test_a_child_that_is_forked_during_a_launch_can_launch(bench, app):
    app.save(bench.folder / "app.fer")
    script = """
        import contextlib, os, signal, threading, numpy as np, ferrule
        app, flag = ferrule.load("app.fer"), np.zeros(1, "i4")

        def load_and_fault():
            while not flag[0]:
                with contextlib.suppress(ferrule.KernelFault):
                    ferrule.load("app.fer").pick(np.ones(1, "f4"), np.ones(1, "f4"), 1)

        def fork_and_launch():
            if os.fork() == 0:
                signal.alarm(60)
                app.pick(np.ones(1, "f4"), y := np.zeros(1, "f4"), 0)
                os._exit(int(y[0] != 1))
            assert os.wait()[1] == 0

        threading.Thread(target=load_and_fault, daemon=True).start()
        for _ in range(3):
            fork_and_launch()
        threading.Thread(target=app.spin, args=(flag, np.zeros(1, "f4"), 2**62), daemon=True).start()
        while not flag[0]:
            os.sched_yield()
        fork_and_launch()
        os._exit(0)
        """
    bench.shell(f"{sys.executable} {bench.write('forks.py', script)}", timeout=120)


def test_other_threads_run_meanwhile_and_ctrl_c_stops_a_kernel(app):
    flag = np.zeros(1, np.int32)

    def interrupt():
        while flag[0] == 0:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        app.spin(flag, floats(1), 2**62)
    signal.signal(signal.SIGINT, earlier)


def test_launches_and_refusals_keep_no_python_object(app):
    def launch(rounds):
        for _ in range(rounds):
            app.saxpy(1, OnlyDLPack(floats(0)), y=floats(0))
            with pytest.raises(ferrule.ContractError):
                weigh(app, big=-1)
        gc.collect()
        # Python's cache of methods holds on to their names, up to a few thousand.
        sys._clear_type_cache()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -launch(200) + launch(2000) < 20_000
    finally:
        tracemalloc.stop()
