"""PyTorch's and JAX's arrays, and on a GPU also CuPy's and Numba's."""

import os

import numpy as np
import pytest

import ferrule
from python_kernels import SLOW
from workbench import DEVICE, needs_gpu

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def torch():
    import torch

    with torch.device(DEVICE):
        yield torch


def test_torch_tensors_are_used_in_place(app, torch):
    x, y = torch.arange(12.0, requires_grad=True), torch.ones(8)
    app.saxpy(torch.tensor(2, device="cpu"), x[4:8], y[2:6])
    assert y.tolist() == [1, 1, 9, 11, 13, 15, 1, 1]
    app.flatten(torch.nn.Parameter(x.detach().reshape(3, 4)).T, y)
    assert y.tolist() == [0, 4, 8, 1, 5, 9, 2, 6]
    app.widen(torch.full((8,), 1.5, dtype=torch.bfloat16), y)
    app.saxpy(2, torch.empty(0), torch.empty(0))
    assert y.tolist() == [1.5] * 8


def test_torch_tensors_without_the_c_interface(app, torch):
    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    y = torch.ones(3)
    app.saxpy(2, torch.arange(3.0, requires_grad=True).as_subclass(Older), y.as_subclass(Older))
    assert y.tolist() == [1, 3, 5]


def test_torch_tensors_are_checked(app, torch):
    y = torch.ones(4)
    for x, message in [
        (torch.ones(4, dtype=torch.float64), "must hold f32, but holds f64"),
        (torch.ones(1).expand(4), r"must have strides \[1\], but has \[0\]"),
        (torch.ones(4, device="meta"), "cannot be exported by its framework"),
        (torch.ones(4).to_sparse(), "cannot be exported by its framework"),
        (torch.ones(4, dtype=torch.complex64).conj().imag, "has a change of sign"),
        (torch.ones(4, dtype=torch.complex64).conj(), "has a change of sign"),
        (y, "and 'y' overlap"),
    ]:
        with pytest.raises(ferrule.ContractError, match=f"'x' {message}"):
            app.saxpy(1, x, y)


def test_jax_arrays_are_read_and_never_written(app, torch):
    import jax

    x = jax.device_put(np.arange(3, dtype=np.float32), jax.devices(DEVICE)[0])
    y = torch.ones(3)
    app.saxpy(2, x + 1, y)
    assert y.tolist() == [3, 5, 7]
    app.widen(x.astype("bfloat16"), y)
    assert y.tolist() == [0, 1, 2]
    with pytest.raises(ferrule.ContractError, match="'y' is written, but the array is read-only"):
        app.saxpy(2, y, x)
    with pytest.raises(ferrule.ContractError, match="'x' cannot be exported by its framework"):
        jax.jit(lambda traced: app.saxpy(2, traced, y))(x)


def test_a_custom_operator_mutates_what_the_contract_writes(app, torch):
    saxpy, shift = app.saxpy.torch_op("tests::saxpy"), app.shift.torch_op("tests::shift")
    assert str(torch.ops.tests.shift.default._schema) == "tests::shift(Tensor x, Tensor? bias, Tensor(a2!) y) -> ()"
    torch.library.opcheck(saxpy, (2.0, torch.ones(4), torch.ones(4)))

    def model(x):
        y = torch.empty_like(x)
        shift(x * 2, None, y)
        saxpy(0.5, x.flatten(), y=y.view(-1))
        return y + 1

    compiled = torch.compile(model, fullgraph=True)
    for rows in (2, 3):
        x = torch.randn(rows, 8)
        torch.testing.assert_close(compiled(x), 2.5 * x + 1)
    with pytest.raises(ferrule.ContractError, match="takes only tensors and numbers"):
        app.weigh.torch_op("tests::weigh")


@needs_gpu
def test_a_launch_goes_to_torchs_current_stream_and_into_its_graphs(app, torch):
    flag, x, y = torch.zeros(1, dtype=torch.int32), torch.ones(1), torch.zeros(1)
    app.spin(flag, y, 0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        app.spin(flag, y, SLOW)
        assert y.item() == 2
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        app.pick(y, x, 0)
        app.saxpy(1, x * 2, y)
    for _ in range(2):
        graph.replay()
    assert y.item() == 18


@needs_gpu
def test_two_streams_that_conflict_are_ordered_and_a_freed_tensor_is_kept(app, torch):
    flag, x, y = torch.zeros(1, dtype=torch.int32), torch.zeros(1), torch.zeros(1)
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    app.saxpy(1, x, y)
    app.spin.on(stream=first)(flag, x, SLOW)
    app.saxpy.on(stream=second)(5, x, y)
    app.saxpy.on(stream=second)(1, torch.full((1,), 100.0), y)
    reusing = [torch.zeros(1) for _ in range(8)]
    ferrule.synchronize()
    assert (y.item(), sum(reusing).item()) == (105, 0)


@needs_gpu
def test_cupy_and_numba_arrays_on_their_own_streams(app, torch):
    import cupy
    from numba import cuda

    with cupy.cuda.Stream(non_blocking=True) as stream:
        flag, x = cupy.zeros(1, "i4"), cupy.zeros(1, "f4")
        app.spin(flag, x, SLOW)
        assert x.get()[0] == 1
        app.spin.on(stream=stream)(flag, x, SLOW)
        own = cuda.stream()
        y = cuda.to_device(np.ones(1, "f4"), stream=own)
        app.saxpy(10, x, y)
        copied = y.copy_to_host(stream=own)
        own.synchronize()
        assert copied[0] == 21
        mixed = torch.zeros(1)
        app.spin(flag, x, SLOW)
        app.saxpy(1, x, mixed)
        assert mixed.item() == 3
    app.saxpy.on(stream=own)(1, cuda.to_device(np.ones(1, "f4")), y)
    ferrule.synchronize()
    assert y.copy_to_host()[0] == 22


@needs_gpu
def test_on_a_gpu_host_arrays_are_refused_and_faults_come_late(app, torch):
    y = torch.zeros(1)
    with pytest.raises(
        ferrule.ContractError, match="'x' must be on cuda:0, where the launch is, but is in host memory"
    ):
        app.saxpy(1, np.zeros(1, "f4"), y)
    app.pick(torch.ones(2), y, 2)
    with pytest.raises(ferrule.KernelFault, match="index 2 is out of bounds"):
        ferrule.synchronize()
    app.pick(torch.ones(2), y, 1)
    assert y.item() == 1
