"""Kernels as functional PyTorch operators."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferrule
from ferrule import _native
from functional_kernels import linked
from workbench import DEVICE

pytestmark = pytest.mark.filterwarnings("ignore::ferrule.TrustWarning", "ignore::DeprecationWarning")


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def randn(torch):
    return lambda *shape, **options: torch.randn(shape, device=DEVICE, **options)


@pytest.fixture(scope="module")
def scale():
    return linked().scale.functional(backward=linked().scale_backward).torch_op("functional::scale")


def operator(name, **options):
    return linked()[name].functional(**options).torch_op(f"functional::{name}_{len(options)}")


def test_a_result_has_the_type_and_the_leading_axes_of_the_input(scale, torch, randn):
    assert str(scale._schema) == "functional::scale(Tensor x, Tensor w, float a) -> Tensor"
    for shape in [(5,), (3, 5), (2, 3, 5), (0, 5)]:
        for dtype in (torch.float32, torch.float64):
            x, w = randn(*shape, dtype=dtype), randn(5, dtype=dtype)
            torch.testing.assert_close(scale(x, a=2, w=w), 2 * x * x * w)
    with torch.inference_mode():
        torch.testing.assert_close(scale(x := randn(4), x, 1), x**3)


def test_inputs_are_copied_if_the_contract_refuses_their_layout(scale, torch, randn):
    w = randn(4)
    for x in (
        randn(4, 3).T,
        randn(9)[1:5],
        randn(1).expand(2, 4),
        randn(3, 2, 4).transpose(0, 1),
        randn(4)._neg_view(),
    ):
        torch.testing.assert_close(scale(x, w, 1), x * x * w)
    x = randn(3, 4)
    y = operator("columns")(x)
    assert y.stride() == (1, 3)
    torch.testing.assert_close(y, x + torch.arange(3, device=DEVICE)[:, None])


def test_it_passes_opcheck_and_gradcheck(scale, torch, randn):
    x, w = (randn(*shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 3, 4), (4,)])
    torch.library.opcheck(scale, (x, w, 1.5))
    torch.library.opcheck(operator("columns"), (randn(3, 4),))
    assert torch.autograd.gradcheck(scale, (x, w, 1.5), nondet_tol=1e-12)


def test_one_compilation_serves_every_shape(scale, torch, randn):
    def model(x, w):
        return scale(x + 1, w, 0.5).sum()

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows, n in [(3, 4), (7, 5), (20, 9)]:
            x, w = randn(rows, n, requires_grad=True), randn(n, requires_grad=True)
            expected = torch.autograd.grad((0.5 * (x + 1) ** 2 * w).sum(), (x, w))
            torch.testing.assert_close(torch.autograd.grad(compiled(x, w), (x, w)), expected)


def test_a_results_shape_is_that_of_the_variant_which_fits(torch, randn):
    sums = operator("sums", backward=linked().sums_backward)
    compiled = torch.compile(lambda x: sums(x).flip(0), fullgraph=True, dynamic=True, backend="aot_eager")
    for n, group in [(5, 2), (20, 8), (33, 8)]:
        x = randn(n)
        expected = torch.stack([part.sum() for part in x.split(group)])
        torch.testing.assert_close((sums(x), compiled(x)), (expected, expected.flip(0)))
    sums(x.requires_grad_()).backward(torch.arange(5.0, device=DEVICE))
    assert x.grad.tolist() == [index // 8 for index in range(33)]


def test_what_the_kernel_does_not_store_is_zero(torch):
    evens = operator("evens")
    assert str(evens._schema).endswith("(SymInt first, SymInt n, Device device) -> Tensor")
    for n in (5, 3, 5):
        torch.full((n,), -1, dtype=torch.int32, device=DEVICE)
        assert evens(7, n, torch.device(DEVICE)).tolist() == [7, 0, 8, 0, 9][:n]
    assert operator("evens", zeroed=False)(7, 5, torch.device(DEVICE))[::2].tolist() == [7, 8, 9]
    torch.library.opcheck(evens, (7, 5, torch.device(DEVICE)))


def test_later_results_are_made_like_the_first_without_python(torch):
    first = [torch.empty_strided((30, 20), (1, 32), dtype=torch.bfloat16, device=DEVICE)]
    make = _native.TensorFactory(first.pop, True)
    for _ in range(4):
        made = make()
        assert (made.shape, made.stride(), made.dtype) == ((30, 20), (1, 32), torch.bfloat16)
        assert made.device.type == DEVICE and not made.any()
        made.fill_(1)


def test_arrays_that_are_updated_come_back_as_copies(torch):
    count = operator("count")
    with torch.device(DEVICE):
        x, bins, y = torch.tensor([1, 1, 3], dtype=torch.int32), torch.ones(4, dtype=torch.int32), torch.zeros(4)
    assert [each.tolist() for each in count(x, None, bins, y)] == [[1, 3, 1, 2], [1] * 4, [3]]
    assert count(x, y + 5, bins, y)[1].tolist() == [5] * 4
    assert bins.tolist() == [1] * 4 and not y.any()
    torch.library.opcheck(count, (x, None, bins, y))


def test_a_function_is_a_backward_pass_that_can_be_differentiated(torch, randn):
    def backward(x, w, a, grad_y):
        return 2 * a * x * w * grad_y, (a * x * x * grad_y).sum(0)

    scale = operator("scale", backward=backward)
    x, w = (randn(*shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 3), (3,)])
    assert torch.autograd.gradcheck(scale, (x, w, 2)) and torch.autograd.gradgradcheck(scale, (x, w, 2))


def test_only_what_the_backward_pass_names_is_saved(torch, randn):
    negate = operator("negate", like={"y": "x"}, backward=lambda dy: -dy)
    x = randn(2, 3, requires_grad=True)
    y = negate(x)
    assert y.shape == (2, 3) and y.grad_fn.saved_tensors == ()
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [[-1] * 3] * 2


def test_a_gradient_that_is_not_known_is_an_error(scale, torch, randn):
    x, w = randn(4, requires_grad=True), randn(4)
    with pytest.raises(RuntimeError, match="the kernel 'scale' has no derivative for 'x'"):
        operator("scale")(x, w, 1).sum().backward()
    (gradient,) = torch.autograd.grad(scale(x, w, 1).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="the kernel 'scale_backward' has no derivative for 'x'"):
        gradient.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ferrule.ContractError, match="forward-mode tangent"):
        scale(torch.autograd.forward_ad.make_dual(w, w.clone()), w, 1)


def test_a_gradient_cannot_pass_through_a_result_that_the_backward_pass_leaves_out(torch, randn):
    shift, x = operator("shift", backward=linked().shift_backward), randn(3, requires_grad=True)
    for call in (shift, torch.compile(lambda x, b: [2 * shift(x, b)[0] / 2], fullgraph=True, backend="aot_eager")):
        assert torch.autograd.grad(call(x, None)[0].sum(), x)[0].tolist() == [1] * 3
    with pytest.raises(RuntimeError, match=r"takes no 'dfirst'; .* pass detached=\['first'\]"):
        sum(shift(x, None)).sum().backward()
    shift = operator("shift", backward=linked().shift_backward, detached=["first"])
    assert not shift(x, None)[1].requires_grad
    torch.library.opcheck(shift, (x, randn(1, requires_grad=True)))


def test_a_graph_keeps_its_backward_pass_when_its_operator_is_replaced(torch, randn):
    x = randn(16, requires_grad=True)
    y = linked().sums.functional(backward=linked().sums_backward).torch_op("functional::replaced")(x)
    linked().scale.functional(backward=linked().scale_backward).torch_op("functional::replaced")
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [1] * 16


def test_a_compiled_program_on_disk_is_not_taken_for_one_with_another_backward_pass(torch, randn):
    x = randn(2, 3, requires_grad=True)
    for backward, expected in [(lambda dy: -dy, -1), (lambda dy: 3 * dy, 3)]:
        negate = linked().negate.functional(like={"y": "x"}, backward=backward).torch_op("functional::stored")
        torch.compiler.reset()
        assert (torch.autograd.grad(torch.compile(negate)(x), x, torch.ones_like(x))[0] == expected).all()


def test_a_dispatch_mode_sees_the_operator(scale, torch, randn):
    from torch.fx.experimental.proxy_tensor import make_fx

    scale(x := randn(4), x, 1)
    assert "functional.scale" in make_fx(lambda x: scale(x, x, 1))(x).code
    assert scale(x.to("meta"), x.to("meta"), 1).is_meta


def test_refusals(scale, torch, randn):
    app = linked()
    for make, message in [
        (lambda: scale(randn(4).half(), randn(4), 1), "'x' must hold f32 or f64, but holds f16"),
        (lambda: scale(randn(4), randn(1, 4), 1), r"'w' must have rank 1, but has shape \[1, 4\]"),
        (lambda: scale(randn(4), randn(5), 1), "'w' must have extent 4"),
        (lambda: scale(randn(2, 40), randn(40), 1), "it requires n <= 32"),
        (lambda: operator("evens")(0, -1, torch.device(DEVICE)), r"'y' cannot have the shape \[-1\]"),
        (lambda: app.negate.functional(), "does not say how large 'y' is; pass like="),
        (lambda: app.negate.functional(like={"y": "z"}), "'y' cannot be like 'z'"),
        (lambda: operator("sums", backward=lambda dy: dy), "takes 'dy', which is none of x, sum, dsum"),
        (lambda: operator("sums", backward=app.columns), "its backward kernel 'columns' does not write 'dx'"),
    ]:
        with pytest.raises(ferrule.ContractError, match=message):
            make()


RANK = """
import sys, torch, torch.distributed as distributed, ferrule

rank, device = int(sys.argv[1]), sys.argv[2]
distributed.init_process_group("gloo", store=distributed.FileStore("store", 2), rank=rank, world_size=2)
app = ferrule.load("app.fer")
scale = app.scale.functional(backward=app.scale_backward).torch_op("ranks::scale")

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.ones(4, device=device))

    def forward(self, x):
        return scale(x, self.w, 1).sum()

model = torch.nn.parallel.DistributedDataParallel(Model())
model(torch.full((3, 4), 1.0 + rank, device=device)).backward()
print(model.module.w.grad.tolist())
distributed.destroy_process_group()
"""


def test_two_processes_train_with_one_module(bench):
    linked().save(bench.folder / "app.fer")
    bench.write("rank.py", RANK)
    start, environment = f"{sys.executable} rank.py", os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with ThreadPoolExecutor() as pool:
        printed = pool.map(lambda rank: bench.shell(f"{start} {rank} {DEVICE}", env=environment).stdout, range(2))
    assert list(printed) == ["[7.5, 7.5, 7.5, 7.5]\n"] * 2
