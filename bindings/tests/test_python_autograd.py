"""A launch is an in-place operation to PyTorch, and takes only tensors whose memory holds their values."""

import contextlib

import pytest

import ferrule
from python_kernels import linked
from workbench import DEVICE


@pytest.fixture
def torch():
    import torch

    with torch.device(DEVICE):
        yield torch


@pytest.fixture(scope="module")
def operator():
    return linked().saxpy.torch_op("autograd_tests::saxpy")


@pytest.fixture(params=["plain", "subclass", "operator"])
def add(request, torch, operator):
    """Adds 1 to a tensor. A subclass takes the way through Python that plain tensors are spared."""

    class Subclass(torch.Tensor):
        pass

    def launch(y):
        if request.param == "subclass":
            y.__class__ = Subclass
        (operator if request.param == "operator" else linked().saxpy)(1, torch.ones(len(y)), y)

    return launch


def made_under(mode, make, *arguments):
    with mode():
        return make(*arguments)


def test_a_launch_is_refused_just_where_an_in_place_operator_is(torch, add):
    def leaf():
        return torch.zeros(4, requires_grad=True)

    outcomes = set()
    for make in [
        lambda: torch.zeros(4),
        leaf,
        lambda: torch.nn.Parameter(leaf()),
        lambda: leaf()[1:],
        lambda: leaf().detach(),
        lambda: torch.zeros(4)[1:].requires_grad_(),
        lambda: leaf() * 2,
        lambda: (leaf() * 2)[1:],
        lambda: (leaf() * 2).chunk(2)[0],
        lambda: made_under(torch.no_grad, (leaf() * 2).view, 4),
        lambda: made_under(torch.inference_mode, torch.zeros, 4),
    ]:
        for mode in (contextlib.nullcontext, torch.no_grad, torch.inference_mode):
            theirs, ours, refused = make(), make(), []
            with mode():
                for write, tensor, error in (
                    (lambda y: y.add_(1), theirs, RuntimeError),
                    (add, ours, ferrule.ContractError),
                ):
                    try:
                        write(tensor)
                    except error:
                        refused.append(error)
            assert len(refused) != 1
            assert ours.data.tolist() == [0 if refused else 1] * len(ours)
            outcomes.add(len(refused))
    assert outcomes == {0, 2}


def test_autograd_notices_that_a_saved_tensor_was_written(torch, add):
    weight, factor = torch.ones(4, requires_grad=True), torch.ones(4)
    loss = (weight * factor).sum()
    linked().saxpy(1, factor, torch.ones(4))
    with pytest.raises(ferrule.ContractError):
        linked().saxpy(1, torch.ones(3), factor)
    loss.backward(retain_graph=True)
    add(factor[2:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_launch_that_faults_has_written_too(torch):
    y = torch.zeros(1)
    with pytest.raises(ferrule.KernelFault):
        linked().pick(torch.ones(1), y, 1)
        ferrule.synchronize()
    assert y._version == 1


def test_no_gradient_passes_through_what_a_kernel_wrote(torch, add):
    for part in (slice(None), slice(2, None)):
        y = torch.ones(4, requires_grad=True) * 2
        add(y[part])
        with pytest.raises(RuntimeError, match=r"the kernel 'saxpy' wrote .* has no derivative"):
            y.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ferrule.ContractError, match=r"'y' .* forward-mode"):
        add(torch.autograd.forward_ad.make_dual(torch.ones(4), torch.ones(4)))


def test_a_launch_between_compiled_graphs_is_in_the_history_too(torch):
    saxpy = linked().saxpy

    @torch.compile(backend="aot_eager")
    def model(x):
        saxpy(1, torch.ones(3), y := x * 2)
        return (y * 3).sum()

    loss = model(torch.ones(3, requires_grad=True))
    assert loss.item() == 27
    with pytest.raises(RuntimeError, match="has no derivative"):
        loss.backward()
    with pytest.raises(ferrule.ContractError, match="is a leaf"):
        torch.compile(lambda y: saxpy(1, y + 1, y), backend="eager")(torch.ones(3, requires_grad=True))


def test_a_function_can_give_a_kernel_its_derivative(torch, operator):
    for saxpy in (linked().saxpy, operator):

        class Triple(torch.autograd.Function):
            @staticmethod
            def forward(_, x, saxpy=saxpy):
                saxpy(3, x, y := torch.zeros_like(x))
                return y

            @staticmethod
            def backward(_, gradient):
                return 3 * gradient

        x = torch.ones(2, requires_grad=True)
        Triple.apply(x).sum().backward()
        assert x.grad.tolist() == [3, 3]


def test_an_operator_drops_no_gradient(torch, operator):
    def model(x):
        operator(2.0, x, y := torch.zeros(3))
        return (x + y).sum()

    x = torch.ones(3, requires_grad=True)
    for run in (model, torch.compile(model, backend="aot_eager", fullgraph=True)):
        loss = run(x)
        assert loss.item() == 9
        with pytest.raises(RuntimeError, match="has no derivative"):
            loss.backward()
    with pytest.raises(ferrule.ContractError, match="'x' has a forward-mode tangent"):
        torch.func.jvp(model, (torch.ones(3),), (torch.ones(3),))
    with pytest.raises(RuntimeError):
        torch.func.grad(model)(torch.ones(3))


def test_a_trace_has_the_operator_and_refuses_a_direct_launch(torch, operator):
    from torch.fx.experimental.proxy_tensor import make_fx

    def model_with(saxpy):
        def model(x):
            saxpy(2.0, x, y := torch.zeros_like(x))
            return y

        return model

    for trace in (torch.jit.trace, lambda model, x: make_fx(model)(x)):
        assert trace(model_with(operator), torch.ones(2))(torch.arange(2.0)).tolist() == [0, 2]
        with pytest.raises(ferrule.ContractError, match="'y' is written while PyTorch records a trace"):
            trace(model_with(linked().saxpy), torch.ones(2))


def test_a_tensor_whose_memory_does_not_hold_its_values_is_refused(torch):
    def shrunk(size):
        tail = torch.ones(8)[4:]
        tail.untyped_storage().resize_(size)
        return tail

    class Subclass(torch.Tensor):
        pass

    def launch(x):
        linked().saxpy(1, x, torch.ones(4))
        return x

    launch(shrunk(32))
    for x, message in [
        (torch._neg_view(torch.ones(4)), "has a change of sign"),
        (torch._neg_view(torch.ones(4)).as_subclass(Subclass), "has a change of sign"),
        (torch.ones(1, dtype=torch.complex64).conj().imag, "has a change of sign"),
        (shrunk(0), "needs 32 bytes of its storage, which has 0"),
        (shrunk(31), "needs 32 bytes of its storage, which has 31"),
        (torch._efficientzerotensor(4), ""),
        (torch._subclasses.FakeTensorMode().from_tensor(torch.ones(8))[4:], "is a FakeTensor"),
        (torch.ones(2, 2).to_sparse_csr(), "cannot be exported"),
        (torch.nested.nested_tensor([torch.ones(4)], layout=torch.jagged), "is a NestedTensor"),
    ]:
        with pytest.raises(ferrule.ContractError, match=f"'x' {message}"):
            launch(x)
    for transform in (torch.vmap, torch.func.grad, torch.func.functionalize):
        with pytest.raises(ferrule.ContractError, match="'x' "):
            transform(lambda x: launch(x[..., 4:]))(torch.ones((2, 8) if transform is torch.vmap else 8))
