"""FlopCounterMode gives PyTorch's counts."""
# ruff: noqa: E501

import pytest

from compat_tests.snippets import cases, check

pytestmark = pytest.mark.cpu_only  # PyTorch counts other ops on a GPU
COUNTED = (
    "load = lambda name: __import__('importlib').import_module(torch.__name__ + '.utils.' + name);;"
    "counter, checkpoint = load('flop_counter').FlopCounterMode(display=False), load('checkpoint').checkpoint;;"
    "with counter:;; y = {};; forward = counter.get_total_flops();; y.sum().backward();;"
    "forward, counter.get_total_flops()"
)


@cases("""
G(3, 4) @ R(4, 5) + G(3, 2).mm(G(2, 5)) + torch.addmm(G(5), R(3, 2), G(2, 5)) + torch.ops.aten.mm(G(3, 2), G(2, 5))
(G(3, 4) @ G(4)).sum() + (G(4) @ G(2, 4, 3)).sum() + (G(2, 1, 3, 4) @ G(5, 4, 2)).sum() + (G(2, 3, 4) @ G(4, 2)).sum()
torch.bmm(G(2, 3, 4), G(2, 4, 5)) + torch.baddbmm(G(5), R(2, 3, 4), G(2, 4, 5)) + torch.addbmm(G(5), G(2, 3, 4), G(2, 4, 5))
nn.Sequential(nn.Conv2d(4, 6, 3, 2, groups=2), nn.ConvTranspose2d(6, 4, 2, 2, groups=2), nn.Flatten(2), nn.Conv1d(4, 2, 3), nn.Linear(14, 3))(R(2, 4, 5, 5))
torch.einsum('bij,bjk->bik', G(2, 3, 4), G(2, 4, 5)).sum() + torch.einsum('...ij,kj', G(2, 3, 4), R(5, 4)).sum() + torch.einsum('ia,j->ij', G(3, 2), G(4)).sum()
torch.tensordot(G(2, 3, 4), G(3, 4, 5)).sum() + torch.inner(G(2, 3), G(4, 3)).sum() + torch.cdist(G(30, 3), R(4, 3)).sum() + F.affine_grid(G(1, 2, 3), (1, 1, 4, 4), False).sum()
F.scaled_dot_product_attention(G(2, 2, 5, 4), G(2, 2, 3, 4), G(2, 2, 3, 4))
F.scaled_dot_product_attention(G(2, 2, 5, 4), R(2, 2, 3, 4), G(2, 2, 3, 6))
nn.TransformerEncoderLayer(8, 2, 16)(R(5, 3, 8))
nn.GRU(3, 4)(R(5, 2, 3))[0] + nn.LSTM(3, 4)(R(5, 2, 3))[0]
checkpoint(nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 2), nn.Tanh()), G(3, 4), use_reentrant=False)
checkpoint(nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 2)), G(3, 4), use_reentrant=False)
checkpoint(nn.Linear(4, 5), G(3, 4), use_reentrant=True)
(lambda x: x + grad(nn.Linear(4, 5)(x).sum(), x)[0])(G(3, 4) * 2)
""")
def test_totals(program):
    check(COUNTED.format(program))


def test_by_module_and_op():
    by_name = "{name: dict(sorted((str(op), n) for op, n in ops.items())) for name, ops in sorted(counter.get_flop_counts().items())}"
    model = "nn.Sequential(nn.Linear(30, 40), nn.Sequential(nn.Linear(40, 5, bias=False)))(R(9, 30))"
    check(f"{COUNTED.format(model)}, {by_name}, counter.get_table().split()[7:]")


def test_what_cannot_be_counted_is_refused():
    import flowshim
    from flowshim.utils.flop_counter import FlopCounterMode

    x = flowshim.ones(2, 2, requires_grad=True)
    with FlopCounterMode(display=False), pytest.raises(NotImplementedError, match="create_graph"):
        flowshim.autograd.grad((x @ x).sum(), x, create_graph=True)
    with FlopCounterMode(display=False), pytest.raises(NotImplementedError, match="matrix_power"):
        x.matrix_power(3)
