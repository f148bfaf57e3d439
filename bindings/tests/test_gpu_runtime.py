"""What only a real driver shows: memory of all kinds, default streams, captures, resets, forks and TMA."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ferrule
import triton_samples
from python_kernels import SLOW, linked
from workbench import needs_gpu

pytestmark = needs_gpu


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def cupy():
    import cupy

    return cupy


def run_apart(bench, script, **environment):
    linked().save(bench.folder / "app.fer")
    header = f"import numpy as np, ferrule\napp, SLOW = ferrule.load('app.fer'), {SLOW}\n"
    bench.shell(f"{sys.executable} {bench.write('apart.py', script, header)}", env=os.environ | environment, timeout=60)


class Described:
    def __init__(self, address, count):
        self.__cuda_array_interface__ = {"shape": (count,), "typestr": "<f4", "data": (address, False), "version": 3}


@pytest.mark.parametrize("wait", [lambda _: ferrule.synchronize(), ferrule.synchronize], ids=["device", "stream"])
def test_each_thread_gets_the_faults_of_its_own_stream(app, torch, wait):
    def count_faults(index):
        faults = 0
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            x, y = torch.ones(5, device="cuda"), torch.ones(1 << 16, device="cuda")
            for _ in range(300):
                app.pick(x, y, index)
                try:
                    wait(stream)
                except ferrule.KernelFault as fault:
                    assert f"index {index} " in str(fault)
                    faults += 1
        return faults

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(count_faults, (5, 4, 6, 3, 7, 2))) == [300, 0] * 3


def test_a_fault_on_one_stream_does_not_wait_for_another(app, torch):
    flag, y, z = torch.zeros(1, dtype=torch.int32, device="cuda"), *torch.zeros(2, 1, device="cuda")
    busy, faulty = torch.cuda.Stream(), torch.Stream(device="cuda")
    app.pick(y, z, 0)
    torch.cuda.synchronize()
    app.spin.on(stream=busy)(flag, torch.zeros(1, device="cuda"), 5 * SLOW)
    app.pick.on(stream=faulty)(y, z, 1)
    with pytest.raises(ferrule.KernelFault, match="index 1 is out"):
        ferrule.synchronize(faulty)
    assert not busy.query()
    ferrule.synchronize()


@pytest.mark.parametrize("kind", ["managed_array", "mapped_array"])
def test_numbas_host_arrays_are_up_to_date(app, cupy, kind):
    from numba import cuda

    slow = cupy.RawKernel(
        'extern "C" __global__ void slow(float* x) { for (long t = clock64(); clock64() - t < 1e8;); x[1] += 1; }',
        "slow",
    )
    x, y, flag = getattr(cuda, kind)(2, "f4"), getattr(cuda, kind)(1, "f4"), getattr(cuda, kind)(1, "i4")
    x[:], y[:] = 0, 0
    for total in (1, 3):
        slow((1,), (1,), (np.uint64(x.ctypes.data),))
        app.saxpy(1, x[1:], y)
        assert y[0] == total
    app.spin(flag, y, 10_000)
    assert y[0] == 4


def test_pinned_memory_behind_the_cuda_array_interface_is_used(app, torch):
    pinned, y = torch.arange(4.0).pin_memory(), torch.zeros(4, device="cuda")
    # The second thread has no current context.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(app.saxpy, 2, Described(pinned.data_ptr(), 4), y).result()
    app.saxpy(1, y, Described(pinned.data_ptr(), 4))
    ferrule.synchronize()
    assert pinned.tolist() == [0, 3, 6, 9]


def test_an_allocation_that_has_grown_is_used_as_far_as_it_is_mapped(app, torch):
    from cuda.bindings import driver

    def call(function, *arguments):
        status, *results = function(*arguments)
        assert status == 0
        return results[0] if results else None

    torch.zeros(1, device="cuda")
    piece, memory, access = 2 << 20, driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
    memory.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    memory.location.type = access.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    start = int(call(driver.cuMemAddressReserve, 64 * piece, 0, 0, 0))
    call(driver.cuMemAddressFree, start, 64 * piece)
    for at, size in ((start, 16 * piece), (start + 16 * piece, 16 * piece)):
        assert int(call(driver.cuMemAddressReserve, size, 0, at, 0)) == at
    for at in range(start + 15 * piece, start + 18 * piece, piece):
        call(driver.cuMemMap, at, piece, 0, call(driver.cuMemCreate, piece, memory, 0), 0)
        call(driver.cuMemSetAccess, at, piece, [access], 1)
    count = 3 * piece // 4
    grown, y = Described(start + 15 * piece, count), torch.zeros(count, device="cuda")
    app.pick(torch.ones(1, device="cuda"), grown, 0)
    app.saxpy(1, grown, y)
    assert y.sum().item() == count
    with ThreadPoolExecutor(1) as pool:
        for first, pieces in ((15, 3), (16, 2)):
            beyond = Described(start + first * piece, pieces * piece // 4 + 1)
            with pytest.raises(ferrule.ContractError, match=f"its allocation ends after {pieces * piece}"):
                pool.submit(app.pick, beyond, y, 0).result()


def test_expandable_segments(bench):
    script = """
        import cupy, torch
        for megabytes in (1, 30, 300):
            x, y = torch.ones(megabytes << 18, device="cuda"), torch.zeros(megabytes << 18, device="cuda")
            app.saxpy(1, x, y)
            app.saxpy(1, cupy.asarray(x), cupy.asarray(y))
            assert (y == 2).all()
        """
    run_apart(bench, script, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")


@pytest.mark.parametrize("per_thread", "01")
def test_numbas_default_stream_is_waited_for_and_waits(bench, per_thread):
    script = f"""
        import cupy
        from numba import cuda
        slow = cupy.RawKernel('extern "C" __global__ void slow(float* x) {{ for (long t = clock64(); clock64() - t < 1e8;); *x = 1; }}', "slow")
        x, y, flag = (cuda.to_device(np.zeros(1, kind)) for kind in ("f4", "f4", "i4"))
        app.saxpy(1, x, y)
        with cupy.cuda.Stream.{"ptds" if per_thread == "1" else "null"}:
            slow((1,), (1,), (cupy.asarray(x),))
        app.saxpy.on(stream=cupy.cuda.Stream(non_blocking=True))(1, x, y)
        ferrule.synchronize()
        assert y.copy_to_host()[0] == 1
        pinned = cuda.mapped_array(1, "f4")
        pinned[0] = 0
        app.spin(flag, cuda.as_cuda_array(pinned), SLOW)
        cupy.cuda.Stream.{"ptds" if per_thread == "1" else "null"}.synchronize()
        assert pinned[0] == 1
        """
    run_apart(bench, script, NUMBA_CUDA_PER_THREAD_DEFAULT_STREAM=per_thread)


@pytest.mark.parametrize("is_blocking", [False, True], ids=["non-blocking", "blocking"])
def test_launches_in_another_thread_leave_a_capture_alone(bench, app, cupy, is_blocking):
    captured, lone, other = (cupy.cuda.Stream(non_blocking=flag) for flag in (not is_blocking, True, True))
    x, y, z, w, flag = cupy.ones(1, "f4"), *(cupy.zeros(1, kind) for kind in ("f4", "f4", "f4", "i4"))
    app.save(bench.folder / "app.fer")
    app.saxpy(1, x, w)
    cupy.cuda.Device().synchronize()
    with lone:
        for _ in range(600):
            app.saxpy(1, x, z)

    def disturb():
        with other:
            app.saxpy(1, w, z)
            ferrule.load(bench.folder / "app.fer").pick(x, w, 1)
            with pytest.raises(ferrule.KernelFault):
                ferrule.synchronize(other)
            app.spin(flag, Described(z.data.ptr, 1), SLOW)
        if is_blocking:
            with pytest.raises(ferrule.ContractError, match="blocking stream is being captured"):
                app.saxpy(1, x, w)

    with captured, ThreadPoolExecutor(1) as pool:
        captured.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        app.saxpy(1, x, y)
        pool.submit(disturb).result()
        graph = captured.end_capture()
    assert z.get()[0] == 602
    graph.launch()
    assert y.get()[0] == 1


def test_a_fault_in_a_graph_is_raised(app, torch):
    x, y, graph = torch.ones(1, device="cuda"), torch.ones(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        app.pick(x, y, 9)
    for _ in range(2):
        graph.replay()
        with pytest.raises(ferrule.KernelFault, match="index 9"):
            ferrule.synchronize()


def test_loading_starts_no_driver_and_a_late_fork_is_told_why(bench):
    script = """
        import os, signal, threading, cupy, pytest

        def launch(x):
            app.saxpy(1, x, y := cupy.zeros(1, "f4"))
            assert y.get()[0] == 1

        def in_child(work):
            if os.fork() == 0:
                signal.alarm(20)
                work()
                ferrule.synchronize()
                os._exit(0)
            assert os.wait()[1] == 0

        in_child(lambda: launch(cupy.ones(1, "f4")))
        launch(x := cupy.ones(1, "f4"))

        def keep_launching():
            while True:
                launch(x)

        threading.Thread(target=keep_launching, daemon=True).start()
        for _ in range(20):
            in_child(lambda: pytest.raises(ferrule.Error, app.count.on(device="cuda", grid=1), np.zeros(1, "i4")).match("forked"))
        os._exit(0)
        """
    run_apart(bench, script)


def test_a_cuda_program_with_per_thread_streams_that_resets_its_device(bench, app):
    app.save(bench.folder / "app.fer")
    prefix = bench.ferrule("--prefix").stdout.strip()
    source = Path(__file__).with_name("resets.cu")
    bench.shell(f"nvcc -std=c++20 --default-stream per-thread -I{prefix}/include {source} {prefix}/lib/libferrule.a")
    bench.shell("./a.out")


def test_a_store_through_a_descriptor_stays_inside_its_rows(bench, torch):
    inputs = [
        bench.folder / bench.write("k.py", triton_samples.DESCRIBED_INCREMENT),
        bench.folder / bench.contract(triton_samples.DESCRIBED_INCREMENT_CONTRACT),
    ]
    app = ferrule.link(inputs)
    for kernel in (app.on_the_host, app.on_the_device):
        for rows in (1, 5):
            for columns in (12, 13, 14, 15, 16):
                x, y = torch.ones(8, 32, device="cuda"), torch.zeros(8, 32, device="cuda")
                kernel(x[:rows, :columns], y[:rows, :columns])
                assert (y[:rows, :columns] == 2).all() and y.count_nonzero() == rows * columns


def test_a_tile_store_stays_inside_its_rows(torch):
    gemm = ferrule.link([Path(__file__).parents[2] / "docs/examples/tile/gemm.tile.cpp"]).gemm
    a, b = (torch.ones(shape, dtype=torch.bfloat16, device="cuda") for shape in ((200, 64), (64, 512)))
    for columns in (1, 9, 255, 256, 300, 304):
        c = torch.zeros(256, 512, dtype=torch.bfloat16, device="cuda")
        gemm(a, b[:, :columns], c[:200, :columns])
        assert (c[:200, :columns] == 64).all() and c.count_nonzero() == 200 * columns
