"""Behaviour of a backward pass, and of memory, that only shows in a whole program."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import flowshim
from compat_tests.snippets import check

LEAF = "x = A(3).clone().requires_grad_(); "


@pytest.mark.every_mode
@pytest.mark.parametrize(
    "program",
    [
        LEAF + "torch.autograd.grad(x * x, x, torch.eye(3), is_grads_batched=True)",
        LEAF + "y = x * 2; (y * y).sum().backward(inputs=[y]); y.grad, x.grad",
        LEAF + "y = x * 2; y.retain_grad(); y.backward(A(3), inputs=[A(2).requires_grad_()]); y.grad, x.grad",
        LEAF + "y = x * 2; y.grad_fn.next_functions[0][0].variable is x",
        LEAF + "v = x[1:]; v.register_hook(lambda g: -g); x.detach().mul_(2); v.sum().backward(); x.grad",
        LEAF + "x.sum().backward(); x.requires_grad_(False); x *= A(3).requires_grad_(); x.grad",
        LEAF + "y = x * 2; x.requires_grad_(False); x.requires_grad_(True); y.sum().backward(); x.grad",
        LEAF + "x.register_hook(lambda g: -g); x.requires_grad_(False).requires_grad_().sum().backward(); x.grad",
        LEAF + "x.requires_grad_(False); x.data = A(2, 2).double(); x.requires_grad_().sin().sum().backward(); x.grad",
        "x = A(3, 2); t = x.t(); t.mul_(2) is t, t.add_(1).data_ptr() == x.data_ptr(), x",
        "x = A(3, 2); row = x[1]; row.share_memory_(); x += 1; row, x.is_shared()",
    ],
)
def test_same_as_torch(program):
    check(program)


@pytest.mark.every_mode
def test_a_pass_inside_a_pass_leaves_the_outer_sums_alone(same_as_torch):
    def run(torch):
        weight = torch.tensor([1.0, 2.0], requires_grad=True)

        def scaled_by_another_pass(gradient):
            with torch.enable_grad():
                return gradient * torch.autograd.grad(weight.pow(3).sum(), weight)[0]

        hidden = weight * 2
        hidden.register_hook(scaled_by_another_pass)
        (hidden.sum() + weight.square().sum()).backward()
        return weight.grad

    same_as_torch(run)


@pytest.mark.every_mode
def test_a_checkpoint_keeps_a_side_loss(same_as_torch):
    def run(torch):
        checkpoint = importlib.import_module(f"{torch.__name__}.utils.checkpoint").checkpoint
        x, side = torch.tensor([1.0, 2.0], requires_grad=True), []

        def block(x):
            side.append(x.exp().sum())
            return x.sin()

        return torch.autograd.grad(checkpoint(block, x, use_reentrant=False).sum() + side[0], x)

    same_as_torch(run)


@pytest.mark.every_mode
@pytest.mark.cpu_only
def test_autocast_belongs_to_its_thread(same_as_torch):
    def run(torch):
        x = torch.ones(2, 2)
        with torch.autocast("cpu"), ThreadPoolExecutor(1) as pool:
            return x @ x, pool.submit(torch.mm, x, x).result()

    same_as_torch(run)


def test_a_hook_that_pytorch_would_lose_may_watch_but_not_change():
    def gradient(hook, write):
        x = flowshim.ones(2, 3, 4, requires_grad=True)
        hidden = flowshim.nn.functional.linear(x, flowshim.ones(5, 4), flowshim.zeros(5))
        hidden.register_hook(hook)
        write(hidden).sum().backward()
        return x.grad.unique().item()

    assert gradient(flowshim.neg, flowshim.relu) == -5
    assert gradient(lambda g: g.clamp(-2, 2), flowshim.Tensor.relu_) == 5
    with pytest.raises(NotImplementedError, match="loses the hook"):
        gradient(flowshim.neg, flowshim.Tensor.relu_)
