"""Complex tensors as objects, in autograd, in modules and in files. The databases' `complex64` has the ops."""
# ruff: noqa: E501

import pytest

from compat_tests.snippets import cases, check

HELPERS = "C = lambda *shape, **k: torch.complex(R(*shape), R(*shape)).requires_grad_(k.get('g', False)); "
PROGRAMS = r"""
T(1j), T([1, 2j]), T([1j], dtype=torch.cdouble), T(np.array([1j], "complex128")), T([np.complex64(1j)]), T([T(1j), T(2.0)]), torch.ones(2, dtype=complex), torch.full((2,), 1 - 1j), torch.eye(2, dtype=torch.cfloat), torch.linspace(0, 1j, 3), torch.empty(0, dtype=torch.cfloat), A(2) * 1j, 1j + A(2).long(), A(2).double() * T(1j), A(2) * T(np.array([1j, 2j]))
torch.randn(3, dtype=torch.cfloat), torch.randn(40, dtype=torch.cdouble), torch.rand(3, dtype=torch.cfloat), torch.randn_like(C(2, 3).t()), torch.empty(3, dtype=torch.cfloat).normal_(1, 2), nn.Linear(2, 2, dtype=torch.cfloat).weight
z = C(2, 3); z.shape, z.stride(), z.t().stride(), z[1].storage_offset(), z.element_size(), z.is_complex(), z.is_floating_point(), z.dtype.to_real() == torch.float32, torch.finfo(z.dtype).eps, z[0, 0].item().real, complex(z[0, 1]).imag, len(z.tolist()), isinstance(z, torch.Tensor), type(z).__name__, (z.t() * 2).stride(), z.t().clone().stride()
[repr(x) for x in (T(1j), T([1 + 2j, -3.5 - 10j]), torch.complex(A(2, 2), -A(2, 2)).cdouble(), torch.empty(0, dtype=torch.cfloat), nn.Parameter(T([1j])))], T([1j]).type()  # cpu
a = np.array([1 + 2j, 3j], "complex64"); z = torch.from_numpy(a); z *= 2; z.numpy()[1] = 5; T(a), z, T(np.asarray(z))  # cpu
z = C(3); r = torch.view_as_real(z); r[0] = 0; z.real[1] = 7; z.imag = 2; torch.view_as_complex(r).mul_(1j); z, r
z = C(3); c = z.conj(); z *= 2; c[0] = 1j; z, c, c.is_conj(), c.conj().is_conj(), c.resolve_conj().is_conj(), c.imag, c[1:].clone(), z.conj_physical().is_conj()
z = C(3, 4); z[0] = 1; z[:, 1] = A(3); z[[1, 2], [0, 3]] = T([1j, 2j]); z[z.real < 0] = 0; z[..., -1] += 1j; z, z[..., 0], z[None, T([0, 2])], z.t().reshape(-1), z.unsqueeze_(0).shape
z = C(3, g=True); w = C(3, g=True); (z * w.conj()).abs().sum().backward(); (z / w).real.sum().backward(); z.grad, w.grad, z.grad is z.grad, z.is_leaf, z[0].is_leaf
x = G(3); y = torch.polar(torch.ones(3), x) * C(3); y.backward(C(3)); x.grad
z = C(3, g=True); (g,) = grad((z**3).abs().sum(), z, create_graph=True); g, grad(g.real.sum(), z)
z = C(3, g=True); y = z * 2; y *= z; y[0] = z[1].exp(); y.retain_grad(); y.register_hook(lambda g: g * 1j); y.imag.sum().backward(); z.grad, y.grad
z = C(2).conj().requires_grad_(); (z * C(2)).real.sum().backward(); z.grad, grad((z * 1j).real.sum(), z)
class Twice(Function):;; forward = staticmethod(lambda ctx, z, x: (ctx.save_for_backward(z, x), z * x)[1]);; backward = staticmethod(lambda ctx, g: (g * ctx.saved_tensors[1], (g * ctx.saved_tensors[0].conj()).real));;z, x = C(3, g=True), G(3); Twice.apply(z.conj(), x).abs().sum().backward(); z.grad, x.grad
import importlib; checkpoint = importlib.import_module(torch.__name__ + ".utils.checkpoint").checkpoint; z = C(3, g=True); [checkpoint(lambda z: (z * z).exp(), z, use_reentrant=way).abs().sum().backward() for way in (True, False)]; z.grad
net = nn.Linear(2, 2); weight = net.weight; net.to(torch.cfloat); net.register_full_backward_hook(lambda m, i, o: None); net(C(2, g=True)).abs().sum().backward(); net.weight is weight, type(weight).__name__, weight.grad.clone(), nn.utils.clip_grad_norm_(net.parameters(), 0.5), weight.grad.clone(), copy.deepcopy(net).bias, net.double().weight.dtype == torch.cfloat, net.to(torch.cdouble).weight
p = nn.Parameter(C(2)); p.data = p.data * 2; p.data.mul_(1j); q = nn.Parameter(C(2)); q.data = A(2); p, q, type(q) is nn.Parameter
file = io.BytesIO(); z = C(2, 3); torch.save([z, z[1], z.conj(), nn.Parameter(z.cdouble())], file); file.seek(0); back = torch.load(file); back[1].zero_(); back[:2], back[3], pickle.loads(pickle.dumps(z.conj()))
class Sub(torch.Tensor): pass;;z = C(2).as_subclass(Sub); type(z * 2).__name__, type(z.abs()).__name__, isinstance(z, Sub), type(A(2).as_subclass(Sub) * 1j).__name__, z * 2
z = C(4); out = torch.empty(0, dtype=torch.cfloat); torch.mul(z, z, out=out), out, z.view(torch.float32), A(4).view(torch.cfloat), torch.vmap(lambda a: a * a.conj())(z)
with torch.autocast("cpu"):;; y = C(2, 2) @ C(2, 2);;y
x = G(2, 64); window = torch.hann_window(16); s = torch.stft(x, 16, 4, window=window, return_complex=True); y = torch.istft(s * s.abs(), 16, 4, window=window, length=64); y.square().sum().backward(); s, y, x.grad / 1000
x = G(4, 4); values, vectors = torch.linalg.eig(x); (values.abs().sum() + vectors.abs().sum()).backward(); values, vectors.abs(), x.grad
z = T([0, -1, complex(-4, -0.0), 2, complex(2, -0.0), 1e-20j, 1e30 + 1e30j]); z.sqrt(), z.log(), z[:-1].asin(), z[:-1].acos(), z[:-1].acosh(), z.abs(), z.angle(), z.sgn(), z[:-1] ** 2.5, z[1:] / z[1:], z[:-1].tanh()
!C(2, g=True).sum().backward()
!A(2).add_(1j)
!C(2) < C(2)
!C(2).max()
!A(2).imag
!torch.view_as_complex(A(2, 2).t())
!torch.view_as_real(C(2).conj())
!C(2, 2) @ A(2, 2)
!C(2, g=True).mul_(2)
!torch.fft.rfft(C(4))
"""


def _check(program):
    check("!" * program.startswith("!") + HELPERS.replace("; ", ";;") + program.removeprefix("!"))


@pytest.mark.every_mode
@cases(PROGRAMS)
def test_same_as_torch(program):
    _check(program)


@pytest.mark.parametrize(
    "optimizer",
    "SGD(p,0.1,0.9) Adam(p,0.1,amsgrad=True,weight_decay=0.1) AdamW(p,0.1) Adagrad(p,0.1,initial_accumulator_value=0.5) Adadelta(p) "
    "Adamax(p,0.1) NAdam(p,0.1) RAdam(p,0.1) RMSprop(p,momentum=0.5,centered=True) Rprop(p) ASGD(p,t0=1) LBFGS(p,0.1,3)".split(),
)
def test_optimizers(optimizer):
    _check(
        f"p = [C(3, g=True), G(2)]; optimizer = torch.optim.{optimizer}; target = C(3);;"
        "def closure(): optimizer.zero_grad(); loss = (p[0] - target).abs().square().sum() + p[1].square().sum(); loss.backward(); return loss;;"
        "[optimizer.step(closure) for _ in range(3)]; optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict())); optimizer.step(closure);;"
        "p, {key: x for key, x in sorted(optimizer.state[p[0]].items()) if torch.is_tensor(x) and x.shape == (3,)}"
    )


ELSEWHERE = r"""
D = torch.utils.data; list(D.DataLoader([(C(2), A(2).short(), np.ones(2, "uint16"), np.ones(2, "complex64"))] * 4, batch_size=2)), list(D.DataLoader(D.TensorDataset(C(4, 2), A(4).short()), batch_size=2, num_workers=1))  # cpu
z = C(2).cdouble().requires_grad_(); torch.autograd.gradcheck(lambda z: z * z.conj().exp(), (z,)), torch.autograd.gradcheck(torch.fft.fft, (G(2).double(),))
torch.func.grad(lambda z: (z * z).abs().sum())(C(3)), torch.func.jvp(lambda z: z * z.conj(), (C(2),), (C(2),)), torch.vmap(torch.func.grad(lambda x: torch.fft.fft(x).abs().sum()))(R(2, 3))
traced = torch.jit.trace(lambda z: z.real * z.conj()[0] + z.mT.H, C(2, 2)); traced(C(2, 2))
x, w = G(2, 8), C(2, 3, g=True); kept = torch.zeros(2, 5, dtype=torch.cfloat); kept[:, :3] = torch.fft.rfft(x)[:, :3] * w; torch.fft.irfft(kept, n=8).square().sum().backward(); x.grad, w.grad
v = C(2, g=True); torch.sparse.mm(torch.sparse_coo_tensor([[0, 1], [1, 1]], v, (2, 2)), C(2, 2)).abs().sum().backward(); v.grad, C(3, 3).to_sparse_csr() @ C(3, 2)
z = C(*[2] * 9, g=True); (z.roll(1, 4) * z.flip(2) + torch.tensordot(z, C(2, 2), ([3], [1]))).abs().sum().backward(); z.grad
z = C(0, 3); z * z, z.sum(0), z.abs(), z.exp(), z.mT @ z, z.tolist(), z.conj().clone()
a, b = nn.Parameter(C(2)), nn.Parameter(A(3)); b.tag = 1; torch.utils.swap_tensors(a, b); (a * a).sum().backward(); b.abs().sum().backward(); a.grad, b.grad, a.tag
z = C(2, g=True); seen = []; z.register_post_accumulate_grad_hook(lambda p: seen.append(p is z)); z.abs().sum().backward(); seen
torch.as_strided_scatter(C(3, 3), C(2, 2), (2, 2), (1, 2), 1), torch.empty(3, dtype=torch.cfloat).conj().normal_(), float(T(2 + 0j))
!torch.testing.assert_close(T([1 + 1j]), T([1 + 2j]))
!float(T(1j))
"""


@cases(ELSEWHERE)
def test_with_the_rest_of_the_library(program):
    _check(program)
