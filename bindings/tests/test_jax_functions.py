"""Kernels as JAX functions."""

import os

import numpy as np
import pytest

import ferrule
from functional_kernels import linked
from workbench import DEVICE, random

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytestmark = pytest.mark.filterwarnings("ignore::ferrule.TrustWarning")


@pytest.fixture
def jax():
    import jax

    with jax.default_device(jax.devices(DEVICE)[0]):
        yield jax


@pytest.fixture
def scale():
    return linked().scale.functional(backward=linked().scale_backward).jax_function()


def function(name, **options):
    return linked()[name].functional(**options).jax_function()


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_it_runs_eagerly_under_jit_and_under_vmap(jax, scale):
    x, w = random(2, 3, 5), random(5)
    assert_close(scale(x, w, a=2), 2 * x * x * w)
    assert_close(jax.jit(lambda x: scale(x + 1, w, 2) + 1)(x), 2 * (x + 1) ** 2 * w + 1)
    assert_close(jax.vmap(lambda x, w: scale(x, w, 2))(x, x[:, 0]), 2 * x * x * x[:, :1])
    assert "ferrule_launch" in jax.jit(lambda x: scale(x, w, 2)).lower(x).as_text()
    assert scale(x[:0], w, 1).shape == (0, 3, 5)


def test_a_number_may_be_traced_unless_a_shape_depends_on_it(jax, scale):
    x, evens = random(4), function("evens")
    assert_close(jax.jit(scale)(x, x, 3.0), 3 * x**3)
    assert jax.jit(evens, static_argnums=1)(-7, 5).tolist() == [-7, 0, -6, 0, -5]
    with pytest.raises(ferrule.ContractError, match="a shape depends on 'n', so that must be static"):
        jax.jit(evens)(7, 5)


def test_a_kernel_is_the_gradient(jax, scale):
    x, w = random(2, 3, 4), random(4)
    found = jax.jit(jax.grad(lambda x, w, a: scale(x, w, a).sum(), (0, 1)))(x, w, 1.5)
    assert_close(found[0], 3 * x * w)
    assert_close(found[1], 1.5 * (x * x).sum((0, 1)))
    sums = function("sums", backward=linked().sums_backward)
    assert jax.grad(lambda x: sums(x) @ np.float32([1, 2, 3]))(random(17)).tolist() == [1] * 8 + [2] * 8 + [3]
    with pytest.raises(ferrule.ContractError, match="gives no gradient for 'a'"):
        jax.grad(lambda a: scale(x, w, a).sum())(1.5)


def test_a_gradient_cannot_pass_through_a_result_that_the_backward_pass_leaves_out(jax):
    shift = function("shift", backward=linked().shift_backward)
    assert jax.grad(lambda x: shift(x, None)[0].sum())(random(3)).tolist() == [1] * 3
    with pytest.raises(ferrule.ContractError, match="takes no 'dfirst'"):
        jax.grad(lambda x: sum(shift(x, None)).sum())(random(3))
    shift = function("shift", backward=linked().shift_backward, detached=["first"])
    assert jax.grad(lambda b: sum(shift(random(3), b)).sum())(random(1)).tolist() == [3]


def test_a_function_is_the_gradient(jax):
    from jax.test_util import check_grads

    scale = function("scale", backward=lambda x, w, a, dy: (2 * a * x * w * dy, (a * x * x * dy).sum(0)))
    with jax.enable_x64():
        x, w = random(2, 3, dtype=np.float64), random(3, dtype=np.float64)
        check_grads(lambda x, w: scale(x, w, 2), (x, w), order=2, modes=["rev"])


def test_arrays_that_are_updated_come_back_as_copies(jax):
    x, bins, y = np.int32([1, 1, 3]), jax.numpy.ones(4, "int32"), jax.numpy.zeros(4)
    for count in (function("count"), jax.jit(function("count"))):
        assert [each.tolist() for each in count(x, None, bins, y)] == [[1, 3, 1, 2], [1] * 4, [3]]
        assert count(x, y, bins, y)[1].tolist() == [0] * 4
    assert bins.tolist() == [1] * 4 and not y.any()
    count = function("count", backward=lambda dy: (dy, dy))
    assert jax.grad(lambda bias: count(x, bias, bins, y)[1].sum())(y).tolist() == [1] * 4


def test_arrays_get_the_order_of_axes_that_the_contract_states(jax):
    x = random(3, 4)
    assert_close(jax.jit(function("columns", zeroed=False))(x), x + np.arange(3)[:, None])


def test_a_refusal_and_a_fault_are_errors_of_the_computation(jax, scale):
    with pytest.raises(ferrule.ContractError, match="'x' must hold f32 or f64, but holds i32"):
        scale(np.int32([1]), random(1), 1)
    with pytest.raises(jax.errors.JaxRuntimeError, match="cannot launch 'scale': it requires n <= 32"):
        jax.block_until_ready(jax.jit(lambda x: scale(x, x, 1))(random(40)))
    with pytest.raises((jax.errors.JaxRuntimeError, ferrule.KernelFault), match="'bins'"):
        jax.block_until_ready(jax.jit(function("count"))(np.int32([9]), None, np.zeros(4, "i4"), random(4)))
        ferrule.synchronize()


@pytest.mark.parametrize(("words", "message"), [([0], "has not made a jax_function"), ([None, 99, 1, 0], "malformed")])
def test_a_stored_program_is_not_trusted(jax, words, message):
    from ferrule import _jax

    number = _jax.register_kernel(linked().evens.functional())
    launch = np.int64([number if word is None else word for word in words])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        jax.ffi.ffi_call(_jax.TARGET, jax.ShapeDtypeStruct((1,), "int32"))(launch=launch).block_until_ready()
