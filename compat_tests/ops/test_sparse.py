"""Sparse tensors. Results are compared as dense ones, so a program also returns the layout or flags that it is about."""
# ruff: noqa: E501

import pytest

import flowshim
from compat_tests.snippets import cases, check

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# `s` has a duplicate and is out of order, and `m` is a dense matrix with zeros.
START = "v = G(5); s = torch.sparse_coo_tensor([[2, 0, 0, 2, 0], [1, 3, 0, 1, 2]], v, (3, 4)); m = R(4, 6).relu(); L = lambda x: (str(x.layout), x._nnz(), x.detach()); "
PROGRAMS = r"""
# Constructors and conversions
x = torch.sparse.LongTensor(T([[0, 1]]), T([0.5, inf]), torch.Size([3])); x, x.type(), isinstance(x, torch.sparse.FloatTensor), isinstance(x, torch.FloatTensor) # cpu
torch.sparse.FloatTensor(T([[0, 1]]), T([2**40 + 1, 3])), torch.sparse.DoubleTensor(2, 3), s.new(s._indices(), v.detach(), s.shape) # cpu
c = m.to_sparse_csr(); c.crow_indices(), c.col_indices(), c.values(), L(c), c.is_sparse, c.is_sparse_csr, c.dense_dim()
c = m.to_sparse_csc(); c.ccol_indices(), c.row_indices(), c.values(), L(c.t()), L(c.to_sparse_csr()), L(c.to_sparse())
c = m.to_sparse_bsr((2, 3)); c.crow_indices(), c.col_indices(), c.values(), L(c.transpose(0, 1)), c.to_sparse_bsc((2, 3)).values()
c = torch.stack([m, 2 * m]).to_sparse_csr(); c.crow_indices(), c.values(), L(c), L(c[1]), L(c.transpose(1, 2))
c = R(2, 3, 2).to_sparse_csr(dense_dim=1); c.values(), c, m.to_sparse(1).values(), m.to_sparse(layout=torch.sparse_csc).row_indices()
!torch.stack([m, 0 * m]).to_sparse_csr()
c = torch.sparse_csr_tensor(T([0, 2, 2, 3]).int(), T([0, 3, 1]).int(), [1, 2, 3]); L(c), c.to_sparse_csc().row_indices(), c.to_sparse_coo().indices()
L(torch.sparse_csc_tensor([0, 1, 2], [2, 0], [1.0, 2.0], dtype=torch.float64)), L(torch.sparse_bsr_tensor([0, 1], [1], [[[1.0, 2.0]]])), L(torch.zeros(2, 3).to_sparse_csr())
!torch.sparse_csr_tensor([0, 1], [5], [1.0], (1, 2), check_invariants=True)
!torch.sparse_csr_tensor([0, 2], [0], [1.0], (1, 2), check_invariants=True)
!m.crow_indices()
c = s.to_sparse_csr(); L(c), grad(c.values().square().sum(), v)
torch._convert_indices_from_coo_to_csr(T([0, 0, 2]), 4, out_int32=True), torch._convert_indices_from_csr_to_coo(T([0, 2, 2, 3]), T([1, 2, 0]), transpose=True)
torch.sparse.spdiags(A(3, 3), T([0, -1, 2]), (4, 3)) # cpu
repr(A(2, 2).to_sparse()), repr(A(2, 2).to_sparse_csr()) # cpu
x = m.to_sparse(); [y.is_coalesced() for y in (s, s.coalesce(), x, x + x, x * 2, x.t(), x.double(), x.clone(), x @ x.t(), s.detach()._coalesced_(True))]
c = m.to_sparse_csr(); [L(x) for x in (c.double(), c.clone(), torch.zeros_like(c), R(4, 6).sparse_mask(c), pickle.loads(pickle.dumps(c)), copy.copy(c))]
x = s.detach().clone(); x.sparse_resize_((4, 5), 2, 0); y = x.clone(); x.sparse_resize_and_clear_((2, 2), 1, 1); y, x
# Arithmetic
y = s * R(3, 1) * R(4) * 2; L(y.coalesce()), grad(y.to_dense().square().sum(), v)
x = R(4, 6).relu(); L(m.to_sparse() * x.to_sparse()), L(m.to_sparse() - x.to_sparse()), L(m.to_sparse_csr() + x.to_sparse_csr()), L(m.to_sparse_csr() * x.to_sparse_csr()), x + m.to_sparse_csr()
x = s.detach(); x.abs().sqrt(), x.relu(), x.pow(2), x.neg(), x.expm1(), x.round(), x / 2, x.isnan().any(), L(m.to_sparse_csr().tanh())
x = m.to_sparse(); seen = x._values(); x.data.div_(4); x.data.mul_(2); c = m.to_sparse_csr(); c.mul_(3); m.add_(c); x, seen, c, m
# Shapes
s.index_select(0, T([2, 2, 1, 0])), s.index_select(1, T([-1, 1]))
!s.index_select(0, T([3]))
x = s.detach(); x[0], x[2, 1], x[:, 1], x[None], x.narrow_copy(1, 1, 2), x.unsqueeze(2), x.T, list(x), m.to_sparse_csr()[1], m.to_sparse_csr()[1, 2]
x = s.detach(); torch.cat([x, x]), torch.cat([x, x], 1), torch.stack([x, x], 1).permute(2, 0, 1), torch.hstack([x, x]), torch.vstack([x, x])
x = m.to_sparse(1); torch.cat([x, x], 1), x.index_select(1, T([2, 0])), x[1], x[:, 2], x.unsqueeze(2)
# Products
w = G(4, 2); y = torch.sparse.mm(s, w); y, grad(y.square().sum(), [v, w]), s @ R(4), R(2, 3) @ s, torch.addmm(R(2), s, w, beta=2, alpha=3), F.linear(s, w.t(), R(2))
u = G(3); w = G(4, 2); c = torch.sparse_csr_tensor([0, 2, 2, 3], [0, 3, 1], u, (3, 4)); y = c @ w; y, grad(y.square().sum(), [u, w])
c = m.to_sparse_csc(); w = G(6, 2); y = c @ w; y, grad(y.square().sum(), w), R(2, 4) @ c, m.to_sparse_csr() @ R(6)
y = torch.sparse.mm(s, m.to_sparse()); L(y), grad(y.to_dense().square().sum(), v), L(m.to_sparse_csr() @ m.t().to_sparse_csr())
n = 10**9; x = torch.sparse_coo_tensor([[0, 1], [n - 1, 5]], [2.0, 3.0], (2, n)); x.index_select(1, T([5, n - 1]))
torch.bmm(torch.stack([m, 1 - m]).to_sparse(), R(2, 6, 3)), m.long().to_sparse() @ torch.ones(6, 2).long()
w = G(6, 3); c = (m * T([[1.0], [0], [1], [1]])).to_sparse_csr().requires_grad_(); ys = [torch.sparse.mm(c, w, r) for r in ("sum", "mean", "amax", "min")]; ys, [grad(y.square().sum(), [w, c]) for y in ys]
w = torch.ones(2, 1, requires_grad=True); grad(torch.sparse.mm(torch.ones(1, 2).to_sparse_csr(), w, "amax").sum(), w)
a, b = G(4, 2), G(2, 6); y = torch.sparse.sampled_addmm(m.to_sparse_csr(), a, b, beta=2, alpha=3); L(y), grad(y.values().square().sum(), [a, b]), torch.sparse.sampled_addmm(m.to_sparse_csr(), R(2, 4, 3), R(2, 3, 6))
x, w = s.detach(), R(4, 2); torch.spmm(x, w), L(torch.hspmm(x, w)), L(torch.smm(x, w)), torch.sspaddmm(R(3, 2).to_sparse(), x, w, beta=2)
!s @ R(3, 2)
# Reductions
[L(y) for y in (torch.sparse.sum(s, 0), s.sum(1), s.sum(1, keepdim=True), m.to_sparse_csr().sum(0, keepdim=True))], torch.sparse.sum(s), torch.sparse.sum(s, [0, 1]), s.sum(), s.detach().norm(), torch.sparse.sum(m.to_sparse(1), 0)
ys = [f(s, d) for f in (torch.sparse.softmax, torch.sparse.log_softmax) for d in (0, 1)]; [L(y) for y in ys], [grad(y.to_dense().square().sum(), v, retain_graph=True) for y in ys]
x = (R(3, 4, 2) * 200).to_sparse(2); [torch.sparse.softmax(x, d, dtype=torch.float64) for d in range(3)]
# As leaves and parameters
(s.coalesce() * 2).backward(R(3, 4).to_sparse()); v.grad
torch.zeros(2, 3, layout=torch.sparse_coo).is_sparse, s.detach().type("torch.sparse.DoubleTensor") # cpu
x = s.detach().requires_grad_(); torch.sparse.mm(x, R(4, 2)).square().sum().backward(); x.grad, v.grad
net = nn.Module(); net.w = nn.Parameter(m.to_sparse()); net.register_buffer("c", m.to_sparse_csr()); net.double(); o = torch.optim.SGD(net.parameters(), 0.1);;for _ in range(2): o.zero_grad(); torch.sparse.mm(net.w, R(6, 2).double()).square().sum().backward(); o.step();;dict(net.state_dict()), isinstance(pickle.loads(pickle.dumps(net.w)), nn.Parameter)
net = nn.Module(); net.register_buffer("a", m.to_sparse()); net.load_state_dict({"a": (1 - m).relu().to_sparse()}); copy.deepcopy(net).a
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check("!" * program.startswith("!") + START + program.removeprefix("!"))


@pytest.mark.parametrize("name", ["exp", "cos", "sigmoid"])
def test_an_op_that_does_not_keep_zeros_is_refused(name):
    with pytest.raises(NotImplementedError, match=name):
        getattr(flowshim.eye(2).to_sparse(), name)()
