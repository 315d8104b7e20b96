"""What shares memory, and what a write through it does to values and gradients."""
# ruff: noqa: E501

import pytest

from compat_tests.snippets import cases, check

pytestmark = pytest.mark.every_mode

PROGRAMS = r"""
x = A(3, 4); x[1].detach()[2], x[1:].data.view(-1)[1:3], nn.Parameter(x[2])[1:], x[1].detach().storage_offset()
x = A(3, 4); x[:, 1].zero_(); x.t()[2].fill_(7); x[::2, ::3].add_(100); x.diagonal(1).neg_(); x
x = A(6); x.unfold(0, 2, 3).mul_(-1); x.as_strided((2,), (2,), 2).add_(10); x
x = A(2, 3); ys = [x.repeat(1, 1), x.flip([]), x + 0, x * 1, x.sum(()) , x.roll(0, 0), x ** 1, x.clone(), F.pad(x, (0, 0)), x.floor().long().floor(), x[[0, 1]], x.clamp(-99)];;for y in ys: y += 1;;x
x = A(2, 3); ys = [x.contiguous(), x.float(), x.to("cpu"), x.flatten(), x.reshape(3, 2), x.squeeze(), x[...], x[None], x.T, x.expand(2, 3), F.dropout(x, training=False), torch.as_tensor(x), +x];;for y in ys: y += 1;;x  # cpu
x = A(2, 3); y = x.t().reshape(-1); y += 1; x
x = A(6); x[1:] = x[:-1].clone(); x[:3].copy_(x[3:]); x
x = A(2, 3); a, b = x.chunk(2); c, d = x.split([1, 2], 1); a += 1; d *= 2; x.unbind(1)[0].zero_(); x, a, b, c
x = A(2, 3);;for row in x: row -= 1;;x
a = np.arange(6.0); t = torch.from_numpy(a[1::2]); t *= 2; a[1] = -1; a.tolist(), t
x = A(4); a = x.numpy(); x += 1; a[0] = 9; x, a.tolist()  # cpu
a = np.ones(2, "float32"); x, y, z = T(a), torch.as_tensor(a), torch.Tensor(a); a[0] = 5; x, y, z  # cpu
x = torch.ones(3, 3, dtype=torch.bfloat16); x[:, 1] = 2; x[[0, 2], 0] = 3; x.t()[2].mul_(4); x
x = torch.zeros(3, 2, dtype=torch.bool); x[:, 1] = True; x[T([0]), 0] = True; x[1].logical_not_(); x
x = torch.zeros(4, dtype=torch.uint8); x[T([1, 3])] = 7; x[x == 0] = 200; x[1:3] += 100; x
!x = torch.zeros(1).expand(3); x.add_(1)
x = torch.zeros(1); x.expand(3).fill_(2); x
x = A(2, 3); y = x.view(6); x.t_(); x.unsqueeze_(0); x += 1; x, y
x = G(2, 3); y = x * 2; y.unsqueeze_(0); y.transpose_(1, 2); y[0, 0] *= 5; (y * A(1, 3, 2)).sum().backward(); x.grad
x = A(2, 3); x.resize_(4); y = torch.empty(0); y.resize_(2, 2).fill_(1); x, y
x = A(4); y = torch.empty(0).set_(x); y += 1; x
out = torch.empty(0); torch.matmul(A(2, 3), A(3, 2), out=out); big = torch.zeros(2, 4); torch.add(out, 1, out=big[:, :2]); out, big
v, i = torch.empty(0), torch.empty(0, dtype=torch.long); torch.max(A(2, 3), 1, out=(v, i)); v, i
y = (A(2, 3, 4).permute(2, 0, 1) + 1).permute(1, 2, 0).view(-1); y
x = A(4); v = x._version; x.add_(1); x[0] = 2; x.data.add_(1); x._version - v
x = A(2, 2); x.view(torch.int32)[0, 1] = 0; x, T([1.5]).bfloat16().view(torch.uint8), T([192, 63], dtype=torch.uint8).view(torch.bfloat16)
x = A(2, 3); x[1].data_ptr() - x.data_ptr(), x[1].untyped_storage().data_ptr() == x.data_ptr(), x[1].detach().untyped_storage().nbytes(), x.t().stride(), x[1]._base is not None
import ctypes; x = A(2, 3).bfloat16(); list(ctypes.string_at(x[1].data_ptr(), 6))  # cpu
# Gradients through writes
x = G(4); y = x * 1; v = y[1:3]; y.mul_(3); v.exp_(); (y.sum() + 2 * v.sum()).backward(); x.grad, y, v
x = G(3); out = torch.zeros(3, 3);;for i in range(3): out[i] = x * i + out[i - 1].clone();;out.square().sum().backward(); x.grad
x = G(2, 3); out = torch.zeros(4, 3); out[1:3][:, 1:] = x[:, :2]; out[T([0, 3])] = x; out[out > 0.5] = 0; (out * A(4, 3)).sum().backward(); x.grad
x, w = G(3), G(3); y = x * 1; y *= w; y += y.clone(); y.relu_(); y.sum().backward(); x.grad, w.grad
w = G(3); a = R(3); seen = a.detach(); a.mul_(w); a.sum().backward(); w.grad, seen
w = G(3); a = np.ones(3, "float32"); t = torch.from_numpy(a); t *= w; t += 1; t.sum().backward(); w.grad, a.tolist()  # cpu
x = G(3); y = x * 2; d = y.detach(); y += 1; y[0] = 5; y.sum().backward(); x.grad, d
x = G(2, 2); y = x.clone(); y.t()[0].copy_(x[1] * 3); y.diagonal().mul_(2); y.sum().backward(); x.grad
x = G(5); y = x * 1; y.index_add_(0, T([0, 0]), x[:2] ** 2); y.masked_fill_(T([0, 1, 0, 0, 0]).bool(), 2); y.scatter_(0, T([4]), x[:1]); y.sum().backward(); x.grad
x = G(3); y = torch.zeros(3, dtype=torch.float64); y.copy_(x); y += x; y.sum().backward(); x.grad
x = G(3); y = (x * 1).half(); y *= x; y.sum().backward(); y.dtype == torch.half
x, v = G(2, 3), G(3); y = x * 1; y[0] = v; (y.t() * A(3, 2)).sum().backward(); x.grad, v.grad
x = G(3); y = x + 1; y.fill_(2); y.sum().backward(); x.grad
x = G(3); y = x + 1; y.normal_(); y.sum().backward(); x.grad
s = G(); y = torch.zeros(3); y.fill_(s); y[0] = s * 2; y.sum().backward(); s.grad
x = G(3); y = x.sum(); y += 1; y /= 2; y.backward(); x.grad
x = G(2, 3); y = x * 1; y[:, 0] += y[:, 1]; y[0] -= 1; y.square().sum().backward(); x.grad
x = G(3); y = x * 2; y.retain_grad(); y.add_(1); (y * y).sum().backward(); y.grad
p = G(3); p.sum().backward(); p.grad += p; p.grad.mul_(2); p.grad.detach()
!x = G(3); x += 1; x
!x = G(3); x[0] = 1; x
!x = G(3); x.view(3).zero_()
x = G(3);;with torch.no_grad(): x[0] = 1; x.view(3).mul_(2); x -= 1;;x, x.is_leaf, x.requires_grad
x = torch.zeros(6).view(2, 3).requires_grad_(); x.sum().backward(); x.grad, x.is_leaf
# Saved tensors
!x = G(3); y = x.exp(); y += 1; y.sum().backward()
!x = G(3); y = x * 1; z = y * y; y[0] = 0; z.sum().backward()
!m = nn.Linear(2, 2); y = m(G(1, 2));;with torch.no_grad(): m.weight.mul_(2);;y.sum().backward()
!x = G(3); y = x.sigmoid(); y.detach().zero_(); y.sum().backward()
!x = G(3); i = T([0]); y = x.gather(0, i); i += 1; y.backward()
!m = nn.Linear(2, 2); o = torch.optim.SGD(m.parameters(), 1); y = m(G(1, 2)).sum(); y.backward(retain_graph=True); o.step(); y.backward()
x = G(3); y = x * 1; z = y.sigmoid() + y.tanh() + y.exp() + y * 2; y += 5; z.sum().backward(); x.grad
x = G(2, 3); y = F.normalize(x); z = F.layer_norm(x, (3,)); y += 1; z *= 2; (y * z).sum().backward(); x.grad
bn = nn.BatchNorm1d(3); x = G(4, 3); a = bn(x); bn.eval(); b = bn(x); bn.train(); c = bn(x * 2); (a * c + b.detach()).sum().backward(); x.grad, bn.running_var
e = nn.Embedding(4, 2, max_norm=0.5); y = e(T([0, 1])).sum() + e(T([1, 2])).square().sum(); y.backward(); e.weight, e.weight.grad
x = G(3); w = torch.ones(3); y = (x * w).sum(); w.data.mul_(3); y.backward(); x.grad
# .data
p = nn.Parameter(A(3)); old = p.data; p.data = p.data * 2; (p * p).sum().backward(); p.data = old; p, p.grad, isinstance(p, nn.Parameter)
p = nn.Parameter(A(3)); y = (p * 3).sum(); p.data = torch.ones(3); y.backward(); p.grad
flat = A(6); p = nn.Parameter(torch.zeros(2)); p.data = flat[2:4]; p.data[1] = -1; p.grad = flat[4:]; p.sum().backward(); flat, p.grad[1:]
p = nn.Parameter(A(3)); p.sum().backward(); p.data -= 0.5 * p.grad; p.data.add_(-0.1, p.grad.data); p.grad.data.zero_(); p, p.grad
p = nn.Parameter(A(3)); p.sum().backward(); p.grad.data = p.grad.data * 5; p.sum().backward(); p.grad
p = nn.Parameter(A(3)); q = G(3); p.data.copy_(q); p, p.is_leaf
x = G(3); y = x * 2; y.data = y.data.sign(); (y * 3).sum().backward(); y, x.grad
p = nn.Parameter(A(3)); p.grad = torch.ones(3); p.sum().backward(); p.grad
x = G(3); y = x * 2; y.detach_(); y.requires_grad, y.is_leaf, y.grad_fn, x.grad_fn
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)
