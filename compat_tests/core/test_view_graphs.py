"""Where a view stands in the graph, and what a write to it or to its base changes about that."""

import pytest

from compat_tests.snippets import cases, check

pytestmark = pytest.mark.every_mode
SUB = "Sub = type('Sub', (torch.Tensor,), {}); "


@cases("""
x = G(3);;with torch.no_grad(): v = x[1:];;v.requires_grad, v.is_leaf, (v * 2).requires_grad
x = G(3);;with torch.no_grad(): v = x[1:];;(v * G(2)).sum().backward(); x.grad
x = R(3); v = x[1:]; x.requires_grad_(); v.requires_grad
x = R(3); v = x[1:]; w = G(3); x += w; v.sum().backward(); v.is_leaf, w.grad
x = R(3); v = x[1:]; x += G(3); v.backward(A(2), inputs=[v]); v.grad
x = R(4); v = x[:]; v[[0, 2]] = G(2); v.retain_grad(); v.backward(A(4)); v.grad
x = R(3); v = x[1:]; x += G(3); grad(v.sum(), torch.autograd.graph.get_gradient_edge(v))
x = R(3); v = x[1:]; x += G(3); torch.autograd.graph.register_multi_grad_hook([v], print); v.is_leaf
x = G(4); y = x * 1; v = y[:0]; v.requires_grad, v._base is y
!x = G(3);;with torch.no_grad(): v = x[1:];;v.mul_(2)
!y = G(4) * 1; a, b = y.chunk(2); y.mul_(2); a * 2
!y = G(2, 2) * 1; a, b = y; a.mul_(2)
x = G(4); a, b = (x * 1).unsafe_chunk(2); a.mul_(2); (a * b).sum().backward(); x.grad
x = G(4); a, b = x.split(2); a.grad_fn is b.grad_fn, b.output_nr
y = G(4) * 1; a, b = y.chunk(2); y.mul_(2); a.argmax()
x = G(2, 3);;with torch.no_grad(): y = x.rot90();;y += 1; y
x = G(3); y = x * 1; x.requires_grad_(False); x.add_(1); y.sum().backward(); x.grad
!x = G(3); y = x * 1; x.requires_grad_(False); x.add_(y); y.sum().backward()
""")
def test_views(program):
    check(program)


@cases(f"""
{SUB}x = G(3).as_subclass(Sub); type(grad((x * x).sum(), x)[0]).__name__
{SUB}x = G(3); y = x.as_subclass(Sub) * x; y.backward(A(3), inputs=[y]); y.sum().backward(); x.grad
{SUB}a, b = G(4).as_subclass(Sub).chunk(2); seen = []; a.register_hook(seen.append); b.sum().backward(); seen
""")
def test_subclasses(program):
    check(program)


@cases("""
x = R(2, 3, 3, 1).permute(0, 3, 1, 2); (x / 255).stride(), x.relu().stride(), x.clone().stride(), x.double().stride()
x = R(2, 3, 3, 1).permute(0, 3, 1, 2) / 255; F.dropout(F.conv2d(x, R(4, 1, 2, 2)), 0.5)
x = R(2, 3, 3, 1).permute(0, 3, 1, 2).double() / 255; F.dropout(F.conv2d(x, R(4, 1, 2, 2).double()), 0.5)
x = R(3, 2, 3, 1).mT; F.dropout2d(x).stride(), F.dropout(x).stride(), torch.rand_like(x).stride()
x = G(1, 2, 1, 1).clone(memory_format=torch.channels_last); x.tanh_().stride()
R(2, 1, 4).unfold(0, 2, 2)[:, :, [0, 3, 0]].stride()
x = R(3, 4).t(); x[:, None].stride(), x[1:2].expand(1, 1, 3).stride(), x.view(4, 1, 3).stride()
x = R(2, 2, 2, 1).to(memory_format=torch.channels_last); [torch.stack([x, x], d).stride() for d in range(5)]
x = R(1, 2, 2, 2).to(memory_format=torch.channels_last); [torch.stack([x, x], d).stride() for d in range(5)]
""")
def test_strides_of_dimensions_of_size_one(program):
    check(program)
