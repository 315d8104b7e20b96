"""Odd but legal arguments, and bad ones on which plain OneFlow aborts or goes on in silence."""
# ruff: noqa: E501

from compat_tests.snippets import cases, check

PROGRAMS = r"""
x = A(2, 3); x.to(torch.uint8).mean(dtype=torch.float), x.long().cumsum(0, dtype=torch.float), x.bool().sum(1), x.bool().max(0), x.bool().argsort(), x.bool().cumsum(1), x.byte().any(), x.int().prod(1), x.long().softmax(1, dtype=torch.float)
x = T(3.0); x.sum(0), x.max(0), x.softmax(0), x.cumsum(-1), x.sort(), x.squeeze(0), x.transpose(0, 0), x.flip(0), x.expand(2), x.repeat(2, 1), x.nonzero(), x.unique(), x.norm(), x.roll(1), x.topk(1), torch.stack([x, x]), x.argmax()
x = A(2, 3); x.t().contiguous().stride(), x[:, :1].squeeze().is_contiguous(), x.expand(2, 2, 3).stride(), x[1].storage_offset(), x[None].stride(), x.unsqueeze(-1).stride(), torch.empty(0, 3).stride()
x = A(2, 3); y = x; x @= A(3, 3); x //= 2; x %= 5; i = T([1, 2]); j = i; i <<= 2; i |= 1; i ^= 2; x, y, j, abs(-x), divmod(7, 2)
x = A(3); x.new_full((2,), 1), x.new_tensor([1, 2]), x.new_zeros(size=(1,), dtype=torch.long), x.long().new_tensor(np.ones(2)), torch.full_like(x.long(), 2.7), torch.zeros_like(x, dtype=torch.bool), torch.ones_like(x, requires_grad=True).requires_grad
torch.tensor([1, 2], dtype=torch.float16).tolist(), torch.tensor(0.1, dtype=torch.bfloat16).item(), torch.tensor([1e40]), torch.as_tensor(3), torch.as_tensor(np.float32(2)), torch.as_tensor([[1]], dtype=torch.float), torch.tensor(np.zeros((2, 0))), torch.tensor([(1, 2), [3, 4]]), torch.from_numpy(np.array(2.0))
a = np.arange(6.0); a.flags.writeable = False; torch.from_numpy(a) * 2, torch.from_numpy(np.broadcast_to(a, (2, 6))).sum(0), torch.from_numpy(np.asfortranarray(np.ones((2, 3)))).stride(), torch.from_numpy(np.array([True]))
x = R(4, 4); x.triu(1).bool(), torch.tril(x.long(), -1), x.diag(1), x[0].diag(), x.trace(), x.fill_diagonal_(0), torch.eye(3, dtype=torch.bool), x.masked_select(x > 0), x.where(x > 0, -x), x.count_nonzero(0), x.histc(3), x.abs().long().flatten().bincount()
x = R(2, 3); x.cpu().half().float(), x.double().half(), x.half().exp(), x.half().sum(), x.bfloat16().mean(0), x.half().max(1), x.half().softmax(1), x.bfloat16() @ x.bfloat16().t(), torch.cat([x.half(), x]), x.half()[[1]], x.bfloat16().abs().sqrt()
m = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 2)).double(); o = torch.optim.AdamW(m.parameters()); m(R(3, 1, 3, 3).double()).square().sum().backward(); m.float(); [p.grad.dtype == torch.float for p in m.parameters()], m[3].weight.grad
m = nn.Linear(3, 2).bfloat16(); o = torch.optim.SGD(m.parameters(), 0.5, momentum=0.9);;for _ in range(2): m(torch.ones(2, 3).bfloat16()).sum().backward(); o.step();;m.weight, m.bias.grad
m = nn.Linear(2, 2); m.weight.requires_grad_(False); m(R(1, 2)).sum().backward(); g = m.weight.grad; m.requires_grad_(); m(R(1, 2)).sum().backward(); g, m.weight.grad, m.bias.grad
m = nn.Linear(2, 2); y = m(G(1, 2)).sum(); m.requires_grad_(False); y.backward(); m.weight.grad
m = nn.Linear(2, 2); m.requires_grad_(False); x = G(1, 2); y = m(x).sum(); m.requires_grad_(True); y.backward(); m.weight.grad, x.grad
a, b = nn.Embedding(3, 2), nn.Linear(2, 3, bias=False); b.weight = a.weight; b(a(T([0, 1]))).sum().backward(); a.weight.grad, len(list(nn.Sequential(a, b).parameters()))
x = G(3); ys = [x * i for i in range(3)]; sum(ys).sum().backward(); a, b = G(2), G(2); (a + b).sum().backward(); a.grad.mul_(5); x.grad, b.grad
x = G(2); g = torch.ones(2); x.backward(g); g += 1; x.grad
x = G(2); y = x * 1;;for _ in range(3000): y = y + 0.001;;y.sum().backward(); x.grad
x = G(4); y = x.detach().requires_grad_(); (y * 2).sum().backward(); z = x.clone().detach(); z.requires_grad = True; x.grad, y.grad, z.is_leaf, x.clone().is_leaf, x.to(torch.double).is_leaf, (x > 0).is_leaf, x[0].is_leaf
x = G(3); x.sum().backward(); g = x.grad; x.sum().backward(); g, x.grad is g
x = R(2, 1, 5); F.conv1d(x, R(3, 1, 2), padding="same", dilation=3), F.conv1d(x[0], R(2, 1, 5)), F.conv1d(x[:0], R(2, 1, 2)), F.avg_pool1d(x, 2, ceil_mode=True), F.pad(x, (-1, 2), value=3), F.pad(x, (2, 1), "circular"), F.interpolate(x, scale_factor=1.5, mode="linear", align_corners=True)
x = G(2, 4, 5, 5); w = G(4, 1, 3, 3); (F.conv2d(x, w, groups=4, stride=2, padding=3).sum() + F.conv_transpose2d(x, w, groups=2, stride=3, padding=2).square().sum()).backward(); x.grad, w.grad
x = G(1, 2, 3).double(); y = F.conv_transpose1d(x, R(2, 2, 2).double()); grad(y.square().sum(), x)
!F.conv2d(A(1, 1, 4, 4), A(1, 1, 2, 2), stride=0)
!F.conv2d(A(1, 1, 4, 4), A(1, 1, 2, 2), padding=-1)
!F.conv2d(A(1, 1, 4, 4).double(), A(1, 1, 2, 2))
!F.conv_transpose2d(A(1, 1, 1, 1), A(1, 1, 1, 1), padding=2)
!F.avg_pool2d(A(1, 1, 4, 4), 0)
!F.max_pool2d(A(1, 1, 4, 4), 2, padding=2)
!F.adaptive_avg_pool2d(A(1, 1, 4, 4), -1)
!F.group_norm(A(1, 3, 2), 2)
!F.pixel_shuffle(A(1, 3, 2, 2), 2)
!F.unfold(A(1, 1, 2, 2), 3)
!F.dropout(A(2), 1.5)
!F.softmax(A(2), 1)
!F.softmax(T([1]), 0)
!F.mse_loss(A(2), A(3))
!F.mse_loss(A(2), A(2), reduction="avg")
!F.grid_sample(A(1, 1, 2, 2), A(2, 1, 1, 2))
!F.cross_entropy(A(2, 3), T([0, 1]), weight=A(2))
!F.cross_entropy(A(2, 3), T([0, 1]).int())
!nn.BatchNorm2d(2)(A(2, 3, 2, 2))
!nn.LSTM(2, 2)(A(1, 1, 3))
!nn.LSTM(2, 2)(A(1, 1, 2), (A(1, 2, 2), A(1, 2, 2)))
!nn.Linear(2, 2)(T([1, 2]))
!nn.Linear(2, 2)(np.ones(2))
!nn.EmbeddingBag(2, 2)(T([[5]]))
!torch.arange(0, 1, 0)
!torch.arange(1, 0)
!torch.linspace(0, 1, -1)
!torch.rand(-1)
!torch.randperm(-1)
!torch.eye(-1)
!torch.full((1,), 300, dtype=torch.uint8)
!torch.bernoulli(T([2.0]))
!torch.normal(0.0, -1.0, (2,))
!torch.rand(2, dtype=torch.long)
!torch.dot(A(2), A(3))
!torch.bmm(A(1, 2, 2), A(2, 2, 2))
!torch.cross(A(2), A(2), 0)
!torch.bincount(T([-1]))
!torch.where(A(2), A(2), A(2))
!torch.where(A(2) > 0, A(3), A(2))
!torch.cat([T(1), T(2)])
!torch.cat(A(2, 2))
!torch.cat([A(2), 1])
!torch.linalg.solve(torch.zeros(2, 2), A(2))
!torch.det(A(2, 3))
!torch.exp(1.0)
!torch.sum([1, 2])
!A(2).chunk(0)
!A(2).split([1, 2])
!A(2).unsqueeze(3)
!A(2).squeeze(2)
!A(2, 2).permute(0, 0)
!A(2, 2).flip(0, 0)
!A(2, 2).flatten(1, 0)
!A(4).view(-1, -1)
!A(4).view(2.0, 2)
!A(4).unfold(0, 5, 1)
!A(4).as_strided((5,), (1,))
!A(4).repeat_interleave(T([1, 2]))
!A(4).repeat_interleave(-1)
!A(4).kthvalue(0)
!A(4).roll(1, 1)
!A(4).tril()
!A(4).clamp()
!A(4).masked_fill(A(4), 0)
!A(4).masked_fill_(torch.ones(2, 4).bool(), 0)
!A(4).copy_(A(3))
!A(4).fill_(A(2))
!A(4).index_select(0, T([[0]]))
!A(4).index_select(0, T([0.0]))
!A(2, 2).gather(0, T([0]))
!A(2, 2).scatter(0, T([[0, 0, 0]]), 1)
!A(2, 2).t().view(4)
!A(2, 2, 2).t()
!T([1, 2]).std()
!T([2]) ** -1
!~A(2)
!A(2) & A(2)
!-T([True])
!G(2).numpy()
!G(2).resize_(3)
!x = G(2); x.grad = A(3); x
!torch.add(G(2), 1, out=torch.empty(2))
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)
