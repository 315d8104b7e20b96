"""Tensors as Python objects: construction, dtypes, devices, printing, copying."""
# ruff: noqa: E501

import pytest

from compat_tests.snippets import cases, check

pytestmark = pytest.mark.every_mode

PROGRAMS = r"""
T([]), T([[], []]), T(True), T([1, 2.5]), T([True, 2]), T(np.float64(1)), T([np.float32(1), 2]), T([np.ones(2), np.zeros(2)]), T(range(3)), T(np.arange(3, dtype="int32")), T([T(1.0), T(2)]), T(2**60 + 1)
T(np.arange(3, dtype="int16"), dtype=torch.long), torch.LongTensor(np.arange(3, dtype="uint32")), torch.FloatTensor(np.arange(2)), torch.from_numpy(np.arange(2, dtype=np.longlong)), T(np.arange(4)[::-1].copy())
torch.Tensor(2, 3).shape, torch.Tensor([1, 2]), torch.Tensor(), torch.LongTensor([[1]]), torch.LongTensor(3).shape, torch.FloatTensor(torch.Size([2])).shape, torch.ByteTensor([1]), torch.BoolTensor([0, 1]), A(2).new(3).shape, A(2).new([1]), A(2).long().new_ones(2), torch.LongTensor(range(2))
isinstance(A(1), torch.FloatTensor), isinstance(A(1), torch.LongTensor), A(1).type(torch.IntTensor), A(1).type_as(T(1)), A(1).long().type(), torch.typename(A(1)), torch.is_tensor(1)  # cpu
x = A(2); out = x.new(x._typed_storage()._new_shared(4)).resize_(2, 2); torch.stack([x, x], out=out), torch.ByteTensor(torch.ByteStorage.from_buffer(b"ab")), torch.functional.F.relu(x), torch.functional.norm(x)
!T([[1], [1, 2]])
!T("a")
!T([None])
!torch.zeros(2.0)
!torch.zeros(2, dtype="float")
!torch.from_numpy(np.arange(3)[::-1])
torch.zeros(size=(2,)), torch.ones([]), torch.ones(T(2), np.int64(1)), torch.full((2,), 3), torch.full([1], True), torch.zeros(2, dtype=int), torch.zeros(2, dtype=float), torch.zeros(1, dtype=bool), torch.eye(2, 3), torch.empty(0, 2)
torch.arange(0, 1, 0.1), torch.arange(5, 0, -2), torch.arange(T(3)), torch.arange(2.5), torch.arange(start=1, end=3), torch.linspace(0, 1, 7), torch.arange(3, dtype=torch.half), torch.arange(0)
torch.set_default_dtype(torch.float64); torch.rand(2), nn.Linear(1, 1).weight, T(1).sqrt(), torch.Tensor([1]), torch.arange(2.0), T([1]) * 0.5, torch.linspace(0, 1, 3)
i, h = T([1, 2], dtype=torch.int32), T([1.0]).half(); i + 1, i + 1.5, i * T(2), i / i, h * T(2.0).double(), h + i, h + T([1.0]).bfloat16(), T([True]) + 1, T([True]) + True, T([True]) * 2.5, i.byte() - 3, i // 2.0, 2 ** i, i ** 0.5, 7 % i, 7 // i, 1 / i
x = A(2); x * np.float64(2), np.int64(2) - x, x + np.ones(2), x * np.bool_(True), x == None, x != "a", np.float32(1) < x, np.exp(x), float(np.mean(x.numpy())), np.asarray(x).tolist(), np.array([x[0], x[1]]).tolist()
x = T([2**60 + 1, -7]); x // 3, x % 5, x + 1, x.div(3, rounding_mode="trunc"), x == 2**60, x.max(), x.sum(), x.abs(), -x, x.clamp(max=2**60 - 1), x.cumsum(0), x @ T([1, 1]), x.sort()[0], x >> 1, ~x
x = T([0, 200], dtype=torch.uint8); x > 300, x == -56, x < -1, x.sum(), x * 2, x.clamp(1, 100), x.float().mean(), x / 255, x > 0.5
!T([1]) // 0
!T([1]) % T([0])
!T([1]).add_(0.5)
!T([1]).mean()
!T([True]) - T([True])
!A(2) + A(3)
!A(2).add_(A(2, 2))
!A(2) + "a"
!A(2) + [1, 2]
!A(2, 3) @ A(2, 3)
!A(2) @ A(2).double()
float(T([1.5])), int(T(2.7)), bool(T(0)), [0, 1, 2][T(1)], list(range(T(2))), f"{T(1.2345):.2f} {T(3)} {A(2)}", "%.1f %d" % (T(1.25), T(3)), len(A(2, 3)), 1 in A(3), T(1).item(), T(True).item(), A(1, 2).tolist(), round(T(2.6).item()), max(A(3)), sum(A(3))  # cpu
!bool(A(2))
!len(T(1))
!A(2).item()
!list(T(1))
x = A(2, 3); s = x.shape; str(s), s.numel(), s[1:] + (1,), x.size(-1), x.size(dim=0), x.dim(), x.ndim, x.nelement(), x.element_size(), isinstance(s[:1], torch.Size), pickle.loads(pickle.dumps(s)) == s, copy.deepcopy(s) == (2, 3), str(torch.Size([]))
!A(2).size(1)
d = A(1).device; str(d), repr(d), d.type, d.index, d == torch.device("cpu"), isinstance(d, torch.device), str(torch.device("cuda", 1)), torch.device("cuda:0").index, repr(torch.device("cuda")), copy.deepcopy(d) == d, {d: 1}[torch.device("cpu")], d != torch.device("meta"), A(1).get_device(), A(1).is_cuda  # cpu
!torch.device("gpu")
str(torch.float), repr(torch.long), torch.half.is_floating_point, torch.int8.is_signed, torch.double.itemsize, pickle.loads(pickle.dumps(torch.bool)) is torch.bool, copy.deepcopy(torch.int) is torch.int32, isinstance(torch.float, torch.dtype), str(torch.promote_types(torch.uint8, torch.half)), str(torch.result_type(T([1]), 1.0))
[(i.eps, i.max, i.min, i.tiny, i.bits) for i in map(torch.finfo, (torch.half, torch.bfloat16, torch.float, torch.double))], torch.iinfo(torch.long).max, torch.iinfo(torch.int16).min
x = A(2); x.to(torch.int), x.to("cpu", torch.double), x.to(device="cpu", dtype=torch.half, non_blocking=True), x.to(T(1)), x.to(x.device) is x, x.to(x, copy=True) is x, x.to(memory_format=torch.contiguous_format)
[repr(t) for t in (A(2, 3), R(2, 2, 2), T(1), T(1.5), T([True, False]), T([1e-6, 1.0]), T([nan, inf, 1.0]), A(2).double(), A(2).int(), torch.empty(0), torch.empty(0, 2).long(), G(2), G(2) * 2, G(2).sum(), nn.Parameter(A(2)), A(40), R(30), A(2000), A(50, 50), T([1e10, 1.0]), A(2).bfloat16(), T([-1, 100]), A(3).max(0), torch.zeros(2))]  # cpu
x = G(2); x.tag = "a"; x.sum().backward(); c = copy.deepcopy(x); p = pickle.loads(pickle.dumps(x)); c, c.tag, c.grad, c.requires_grad, p, p.tag, copy.copy(x).requires_grad
p = nn.Parameter(A(2)); a, b = copy.deepcopy([p, p]); a is b, type(a).__name__, type(p * 1).__name__, type(p.data).__name__, type(pickle.loads(pickle.dumps(p))).__name__, pickle.loads(pickle.dumps(A(2).bfloat16()))
!copy.deepcopy(G(1) * 2)
x = A(2); str(type(x)), repr(nn.Parameter), {x: 1}[x], x in {x}, hasattr(x, "nonsense"), hasattr(torch, "nonsense"), x.layout == torch.strided, torch.__version__ >= "2.9", torch.__version__ > (1, 13)
class Sub(torch.Tensor):;; @classmethod;; def __torch_function__(cls, f, types, args=(), kwargs=None): return "sum!" if f.__name__ == "sum" else super().__torch_function__(f, types, args, kwargs);;x = A(2).as_subclass(Sub); x.sum(), type(x + 1).__name__, (x + 1).tolist()
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)
