"""What the nodes of a graph keep, and what the gradients of a pass with create_graph=True lead to."""

import functools

import pytest

import flowshim
from compat_tests.snippets import cases, check
from flowshim.utils.checkpoint import checkpoint

pytestmark = pytest.mark.every_mode
DTYPES = pytest.mark.parametrize("dtype", ["float32", "float64"])


@DTYPES
@pytest.mark.parametrize(
    "call",
    [
        "x.relu()", "(x * 1).relu_()", "F.leaky_relu(x)", "F.relu6(x)", "F.threshold(x, 0, 1)", "F.softshrink(x)",
        "F.max_pool2d(x, 2)", "F.adaptive_avg_pool2d(x, 3)", "F.pad(x, (1, 1, 1, 1), 'reflect')",
        "F.nll_loss(x, torch.zeros(2, 4, 4).long())", "F.conv2d(x, torch.ones(1, 3, 2, 2, dtype=x.dtype))",
        "x.clamp(min=0)", "x * 2", "x**1", "grad((x**2).sum(), x, create_graph=True)[0]",
    ],
)  # fmt: skip
def test_a_second_derivative_is_zero_or_none_or_not_there(call, dtype):
    check(
        f"x = R(2, 3, 4, 4).to(torch.{dtype}).requires_grad_(); g, = grad(({call}).sum(), x, create_graph=True);;"
        "g.requires_grad and grad(g.sum(), x, allow_unused=True)"
    )


def test_a_gradient_penalty_gives_the_biases_zeros():
    check(
        "net = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1)); x = G(2, 3);;"
        "grad(net(x).sum(), x, create_graph=True)[0].square().sum().backward(); [p.grad for p in net.parameters()]"
    )


@DTYPES
@pytest.mark.parametrize(
    "program",
    [
        # A second pass reaches the tensor that the program holds.
        "y = x.t().tanh(); y.retain_grad(); grad(y.sum(), x, create_graph=True)[0].sum().backward(); y.grad",
        "y = (x * 1)[1:]; y.sigmoid_(); g, = grad(y.sum(), x, create_graph=True); grad(g.sum(), y)",
        "y = x.logsumexp(0); g, = grad(y.sin().sum(), x, create_graph=True); grad((g * x).sum(), y)",
        "w = R(2, 3).to(x); y = x * w; w.requires_grad_(); grad(grad(y.sum(), x, create_graph=True)[0].sum(), w)",
        # What goes through `.data` reaches what PyTorch saves.
        "y = F.silu(x) + F.softplus(x) + x.logsumexp(0); x.data.mul_(2); grad(y.sum(), x)",
        "w = G(2, 3).exp(); y = x / w; x.data.mul_(2); grad(y.sum(), w)",
        "w = G(2, 3).double(); y = x * w; x.data = x.data * 2; grad(y.sum(), w)",
        "y = x.t().sigmoid(); y.data.mul_(0.5); grad(y.sum(), x)",
        "y = x * 1; y.view(6).sigmoid_(); y.data.mul_(0.5); grad(y.sum(), x)",
        "y = x.square(); grad(y.sum(), x, create_graph=True); x.grad = g = x.detach() * 0; y.sum().backward(); g",
        "y = F.batch_norm(x.t(), None, None, training=True); x.data.add_(1); grad(y[0, 0], x)",
        "g, = grad(x.sin().sum(), x, create_graph=True); x.data = x.data * 2; grad(g.sum(), x)",
        "n = nn.BatchNorm1d(3).to(x).eval(); y = n(x); n.train()(x * 5); grad(y.sum(), [x, n.weight])",
        "w = G(4, 2).to(x); z = torch.stack([x, x]); y = w @ z; z += 1; grad(y.sum(), w)",
        # PyTorch keeps nothing for these.
        "y = F.interpolate(x[None, None], size=5, mode='bilinear'); y.sum().backward(); y.sum().backward(); x.grad",
        "y = x.tril() + x[0].diag()[:2]; y.sum().backward(); y.sum().backward(); x.grad",
    ],
)
def test_what_is_saved(program, dtype):
    check(f"x = R(2, 3).to(torch.{dtype}).requires_grad_(); {program}")


@cases("""
w = G(2, 3).half().detach().requires_grad_(); x = G(1, 3); y = F.linear(x.half(), w); w.data.zero_(); grad(y.sum(), x)
w = torch.ones(1, 1, 2).bfloat16(); x = G(1, 1, 3); y = F.conv1d(x.bfloat16(), w); w.data.mul_(2); grad(y.sum(), x)
x = G(2); y = G(3) * 1; y[T([False] * 3)] *= x[:1]; grad(y.sum(), x, create_graph=True)[0]
p = torch.eye(2).to_sparse().requires_grad_();;with torch.no_grad(): p.mul_(2);;p.requires_grad, p.to_dense()
""")
def test_other_dtypes_and_layouts(program):
    check(program)


@DTYPES
def test_a_write_through_data_that_would_mix_otherwise_is_refused(dtype):
    x = flowshim.ones(2, 3, dtype=getattr(flowshim, dtype), requires_grad=True)
    loss = flowshim.nn.functional.mse_loss(x, flowshim.zeros_like(x))
    x.data.mul_(2)
    with pytest.raises(NotImplementedError, match="gradient of .*mse_loss after a write through .data"):
        loss.backward()


def test_weights_may_change_through_data_between_the_passes():
    """As in GANs with an optimizer that writes to `.data`, or with a spectral norm of their own."""
    check(
        "net = nn.Sequential(nn.ConvTranspose2d(2, 2, 2), nn.BatchNorm2d(2), nn.LeakyReLU(), nn.Conv2d(2, 2, 2), "
        "nn.GroupNorm(1, 2), nn.PReLU(), nn.Flatten(), nn.LayerNorm(18), nn.Linear(18, 4), nn.LSTM(4, 3));;"
        "x, u, w = G(3, 2, 3, 3), R(3), G(3, 3); y = net(x)[0].sum() * u.dot(w.mv(u)); u.data = R(3);;"
        "for p in net.parameters(): p.data.mul_(0.5);;"
        "grad(y, [x, w])"
    )


@DTYPES
@pytest.mark.parametrize("at_first", [False, True])
def test_a_checkpoint_is_run_again_with_its_leaves_as_they_were(dtype, at_first):
    """PyTorch's second run would save other tensors, so the oracle is the same program without a checkpoint."""

    def gradient(call):
        flowshim.manual_seed(0)
        x, w = (flowshim.randn(3, dtype=getattr(flowshim, dtype), requires_grad=on) for on in (True, at_first))
        y = call(lambda a: (a * w).tanh() * a, x)
        w.requires_grad_(not at_first)
        y.sum().backward()
        assert w.requires_grad != at_first and w.grad is None
        return x.grad.tolist()

    assert gradient(functools.partial(checkpoint, use_reentrant=False)) == gradient(lambda function, x: function(x))


@cases("""
m = nn.Linear(2, 2); x = G(3, 2); y = m(x); m.weight.data = m.weight.data.sign(); grad(y.sum(), x)
m = nn.GRU(2, 2); x = G(3, 2); y = m(x)[0]; m.weight_hh_l0.data = R(6, 2); grad(y.sum(), x)
m = nn.PReLU(); x = G(3, 2); y = m(x); m.weight.data = T([5.0]); grad(y.sum(), x)
m = nn.InstanceNorm1d(3, affine=True); x = G(2, 3, 4); y = m(x); m.weight.data.mul_(2); grad(y.pow(3).sum(), x)
m = nn.LSTM(2, 2); x = G(3, 1, 2); y = m(x)[0]; m.weight_hh_l0.data.mul_(1); grad(y.sum(), x)
x = G(3, 4); y = F.normalize(x); x.detach().data = R(3, 4); grad(y.sum(), x)
x, rows = G(3), R(9); y = F.mse_loss(x, rows[:3]); rows.data[7] = 1; grad(y, x)
x = G(3, 4); x.data = F.normalize(x.data); y = F.normalize(x); x.data = F.normalize(x.data); grad(y.sum(), x)
x = G(3); z = x * 1; y = 1 / z; z += 1; grad(y.sum(), x)
""")
def test_programs_that_need_no_refusal(program):
    check(program)
