"""Backward passes, grad(), hooks, grad modes and custom Functions."""
# ruff: noqa: E501

import pytest

from compat_tests.snippets import cases, check

pytestmark = pytest.mark.every_mode

PROGRAMS = r"""
w, x = G(3, 3), G(2, 3); y = (x @ w).tanh().sum() + (w.t() * 2).sum(); g, = grad(y, x, retain_graph=True); y.backward(); g, w.grad
net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.LeakyReLU(0.2), nn.InstanceNorm2d(2), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(8, 3), nn.LayerNorm(3), nn.GELU()); x = G(2, 1, 6, 6); g, = grad(net(x).sum(), x, create_graph=True); ((g.flatten(1).norm(2, dim=1) - 1) ** 2).mean().backward(); [p.grad for p in net[5].parameters()], net[0].weight.grad
x = G(3); a, b = x.split([1, 2]); y = x.exp(); torch.autograd.backward([a, b, y, y], [torch.ones(1), torch.ones(2), A(3), A(3)]); x.grad
x, y = G(2), G(2); (x * y).sum().backward(inputs=[x]); x.grad, y.grad
x = G(2); h = x.exp(); g, = grad((h * h).sum(), h); h.sum().backward(); g, x.grad
x = G(2); grad(x, x, torch.ones(2)), grad(x.sum(), [x, G(1)], materialize_grads=True)
x, y = G(2), G(2); a, b = grad((x + y).sum(), [x, y]); a = a + 1; a, b
w = G(2, 3); v = w.t()[None, 1:];;for _ in range(2): (v * 2).sum().backward();;w.grad
w = G(3); v = w + 1;;for _ in range(2): v.sum().backward();;w.grad
!x = G(2); y = (x * x).sum(); y.backward(); y.backward()
x = G(2); y = (x * x).sum(); y.backward();;try: y.backward();;except RuntimeError: pass;;x.sum().backward(); x.grad
!G(2).backward()
!R().backward()
!(G(2) * 2).backward(torch.ones(3))
!grad(G(2).sum(), G(2))
!T([1]).requires_grad_()
!y = G(2) * 2; y.requires_grad = False; y
x = G(); x.backward(); x.grad
x = G(2); (x ** 3).sum().backward(create_graph=True); g = x.grad; x.grad = None; g.sum().backward(); x.grad
x = G(0, 3); w = G(3, 2); (x @ w).sum().backward(); x.grad, w.grad
x = G(2); y = x.long(), x > 0, x.argmax(), x.sort()[1], x.double(); [t.requires_grad for t in y]
x = G(2); calls = []; x.register_hook(lambda g: calls.append(1) or g * 2); x.register_hook(lambda g: g + 1); (x * 3).sum().backward(); x.sum().backward(); x.grad, len(calls)
x = G(2); y = x * 2; seen = []; y.retain_grad(); y.register_hook(seen.append); y.square().sum().backward(); seen, y.grad
x = G(2); x.register_post_accumulate_grad_hook(lambda p: (p.sub_(p.grad), setattr(p, "grad", None)) and None); x.sum().backward(); x, x.grad
!x = G(2); x.register_hook(lambda g: [][0]); x.sum().backward()
x = G(2); h = x.register_hook(lambda g: [][0]);;try: (x * x).sum().backward();;except IndexError: h.remove();;x.sum().backward(); x.grad
x = G(2);;with torch.no_grad():;; a = x * 2;; with torch.enable_grad(): b = x * 2;;with torch.inference_mode(): c = x * 2;;a.requires_grad, b.requires_grad, c.requires_grad, torch.is_grad_enabled()
@torch.no_grad();;def f():;; yield torch.is_grad_enabled();;@torch.set_grad_enabled(False);;def g(): return torch.is_grad_enabled();;list(f()), g(), torch.is_grad_enabled(), torch.no_grad(torch.is_grad_enabled)()
class E(Function):;; @staticmethod;; def forward(c, x): y = x.exp(); c.save_for_backward(y); return y;; @staticmethod;; def backward(c, g): return g * c.saved_tensors[0];;x = G(2); g, = grad(E.apply(x).sum(), x, create_graph=True); g.sum().backward(); g, x.grad
class M(Function):;; @staticmethod;; def forward(c, x, k, w): i = x.argmax(); c.mark_non_differentiable(i); c.n = c.needs_input_grad; return x * k, i, x + w, "text";; @staticmethod;; def backward(c, a, i, b, t): return a + b + sum(c.n), None, None;;x, w = G(2), G(2); a, i, b, t = M.apply(x, 2, w); a.sum().backward(); x.grad, i, t
class D(Function):;; @staticmethod;; def forward(c, x): c.mark_dirty(x); return x.mul_(2);; @staticmethod;; def backward(c, g): return g * 7;;x = G(2); y = x * 1; z = D.apply(y); y.sum().backward(); x.grad, y, z is y
class S(Function):;; @staticmethod;; def forward(x): return torch.from_numpy(np.sin(x.detach().numpy()));; @staticmethod;; def setup_context(c, i, o): c.save_for_backward(*i);; @staticmethod;; def backward(c, g): return g * torch.from_numpy(np.cos(c.saved_tensors[0].detach().numpy()));;x = G(3).double(); torch.autograd.gradcheck(S.apply, x.detach().requires_grad_())  # cpu
!class B(Function):;; forward = staticmethod(lambda c, x: x * 2);; backward = staticmethod(lambda c, g: (g, g));;B.apply(G(2)).sum().backward()
!class B(Function):;; forward = staticmethod(lambda c, x: x * 2);; backward = staticmethod(lambda c, g: torch.ones(3));;B.apply(G(2)).sum().backward()
!class B(Function):;; forward = staticmethod(lambda c, x: c.save_for_backward(x) or x * 2);; backward = staticmethod(lambda c, g: c.saved_tensors[0]);;y = G(2) * 1; z = B.apply(y); y += 1; z.sum().backward()
f = lambda x: (x ** 3).sum() * x[0]; x = R(3); AF = torch.autograd.functional; AF.hessian(f, x), AF.jacobian(torch.sin, x), AF.vhp(f, x, A(3)), AF.jvp(torch.exp, x, A(3)), AF.vjp(torch.exp, x, A(3))
m = nn.Linear(3, 2); ps = {k: v.detach() for k, v in m.named_parameters()}; loss = lambda p, x: torch.func.functional_call(m, p, (x,)).square().sum(); torch.vmap(torch.func.grad(loss), in_dims=(None, 0))(ps, R(4, 3))
f = lambda x, y: (x.sin() * y).sum(); x, y = R(3), R(3); FN = torch.func; FN.grad_and_value(f, (0, 1))(x, y), FN.hessian(f)(x, y), FN.jacrev(torch.exp)(R(2, 2)), FN.grad(lambda x: FN.grad(f)(x, y).sum())(x), FN.jvp(torch.exp, (x,), (y,)), torch.vmap(torch.dot, (1, 0))(R(3, 2), R(2, 3))
from concurrent.futures import ThreadPoolExecutor; work = lambda w: [grad((w @ w).tanh().cumsum(0).mean(), w)[0] for _ in range(100)][-1]; list(ThreadPoolExecutor(3).map(work, [G(20, 20) for _ in range(6)]))
x = T([0.0, 1.0, 2.0], requires_grad=True); (x.clamp(0, 2) + x.clamp(min=1) + torch.maximum(x, T(1.0)) + x.abs() + x.relu() + F.hardtanh(x) + F.leaky_relu(x) + F.relu6(x)).sum().backward(); x.grad
x = T([0.0, -1.0, 4.0], requires_grad=True); torch.where(x > 0, x.sqrt(), x).sum().backward(); x.grad
x = torch.zeros(2, 3, requires_grad=True); sum(f(x).sum() for f in [torch.norm, lambda t: t.norm(1, 1), lambda t: t.norm(3, 0), lambda t: torch.cdist(t, t), lambda t: t.std(1), lambda t: F.pairwise_distance(t, t, eps=0), lambda t: t.renorm(2, 0, 1), lambda t: t ** 2]).backward(); x.grad
x = T([[-inf, 0.0], [1.0, 2.0]], requires_grad=True); (x.logsumexp(1).sum() + x.softmax(1)[:, 1].sum() + x.log_softmax(1)[:, 1].sum()).backward(); x.grad
e = nn.Embedding(5, 2, sparse=True, padding_idx=0); (e(T([1, 1, 0])).sum() + e(T([3])).sum()).backward(); e.weight.grad.is_sparse, e.weight.grad.coalesce().indices(), e.weight.grad
v = G(3); s = torch.sparse_coo_tensor([[0, 1, 1], [1, 0, 0]], v, (2, 2)); d = G(2, 3); (torch.sparse.mm(s, d) + torch.spmm(s.t(), d) + s @ d).sum().backward(); d.grad, s.coalesce().values(), (s * 2 + s).to_dense(), torch.sparse.sum(s, 1)
s = torch.sparse.FloatTensor(T([[0, 1], [1, 0]]), T([1.0, 2.0]), torch.Size([2, 2])); s.shape, s._nnz(), s.to("cpu").float().is_sparse, A(2, 2) + s, A(2, 2).to_sparse().indices(), copy.deepcopy(s), pickle.loads(pickle.dumps(s))
m = nn.Linear(3, 3); x = R(2, 3);;with torch.autocast("cpu"): y = m(x); z = y + x; l = F.mse_loss(y, x);;l.backward(); str(y.dtype), str(z.dtype), str(l.dtype), str(m.weight.grad.dtype), torch.is_autocast_enabled("cpu")  # cpu
p = nn.Parameter(A(2)); o = torch.optim.SGD([p], 0.1); s = torch.amp.GradScaler("cpu", growth_interval=2);;for k in (1, inf, 1, 1): o.zero_grad(); s.scale((p * k).sum()).backward(); s.step(o); s.update();;p, s.state_dict()
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)
