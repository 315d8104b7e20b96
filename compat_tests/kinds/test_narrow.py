"""int16, the unsigned types and float8. The databases' `int16` has the ops."""
# ruff: noqa: E501

import numpy as np
import pytest

import flowshim
from compat_tests.oracle import compare
from compat_tests.snippets import cases, check

FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
PROGRAMS = r"""
x = T([0, 16384, -32768, 32767], dtype=torch.int16); x.float() / 32768, x / 2, x + 1, x * x, -x, x.abs(), x // 3, x >> 4, x.sum(), x.max(), x.sort(), x > 0, x + x.int(), x + x.byte(), x + T(1), x.clamp(0, 5), x.element_size(), x.tolist(), x.long(), x.cumsum(0), x.byte() + x.char()
(R(5) * 9000).short(), T([70000, -70000]).short(), torch.arange(3, dtype=torch.int16), torch.ones(2, dtype=torch.uint16), torch.full((2,), -5, dtype=torch.int16), torch.ShortTensor([1, 2]), torch.randint(-9, 9, (4,), dtype=torch.int16), torch.zeros_like(A(2), dtype=torch.uint32), A(2).short().new_ones(2), torch.empty(3, dtype=torch.int16).random_(), A(3).sum(dtype=torch.int16)
x = torch.zeros(2, 3, dtype=torch.int16); x[0] = 300; x[:, 1] += 7; x[x == 0] = -1; x.t()[2].mul_(2); x, x.t().stride(), torch.cat([x, x]), torch.stack([x, x.int()]), torch.where(x > 0, x, 0), F.pad(x, (1, 0), value=-400), x.flip(1), x.index_select(1, T([2])), A(2, 3).add_(x)
a = np.arange(65530, 65536, dtype="uint16"); x = torch.from_numpy(a)[1::2]; a[1] = 3; x[1] = 9; x.long(), x.float(), x.int(), T(a), x.numpy().dtype.name, torch.as_tensor(a, dtype=torch.long), torch.frombuffer(bytearray(b"abcd"), dtype=torch.uint16), repr(x), int(x[0]), [0, 1, 2, 3][x[0]]  # cpu
x = T([1, 2**32 - 1], dtype=torch.uint32); x.long(), x.double(), x * x, x ^ x, x == 1, x.to(torch.uint16), x.sort().indices, x.sum(), x.view(torch.int32), x[T([1, 0])], torch.iinfo(x.dtype).max
x = T([1, 2**63 + 1025, 2**64 - 1], dtype=torch.uint64); x.tolist(), x.double(), x.float(), x * x, x.long(), T([1e19]).double().to(torch.uint64), torch.hash_tensor(A(2, 3), 1)
R(4).bfloat16().view(torch.int16), T([16256], dtype=torch.int16).view(torch.bfloat16), A(2).view(torch.int16), A(4).short().view(torch.int64), A(2, 2).short().t().view(torch.uint16)
file = io.BytesIO(); xs = [A(2, 3).to(d).t() for d in (torch.int16, torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn)]; torch.save(xs, file); file.seek(0); [(str(x.dtype), x.stride(), x.float()) for x in (*torch.load(file), *copy.deepcopy(xs))], pickle.loads(pickle.dumps(xs[0]))
net = nn.Linear(2, 2).to(torch.float8_e5m2); w = net.weight; str(w.dtype), w.requires_grad, isinstance(w.dtype, torch.dtype), w.is_floating_point(), w.t().float(), torch.cat([w, w]).half(), net.float()(A(2)), [getattr(torch.finfo(torch.float8_e4m3fn), n) for n in ("max", "min", "eps", "tiny", "bits")]
!T([40000], dtype=torch.int16)
!torch.full((1,), 70000, dtype=torch.uint16)
!A(2).short().add_(0.5)
!A(2).short().requires_grad_()
!A(2).to(torch.uint16) + A(2).long()
!A(2).to(torch.float8_e5m2) + A(2)
!A(2).to(torch.float8_e5m2).numpy()
"""


@pytest.mark.every_mode
@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)


@pytest.mark.parametrize("name", FLOAT8)
def test_each_float8_code_and_each_rounding(name):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    extremes = np.ldexp(np.float32([[1], [1.25], [1.5], [1.75]]), np.arange(-135, 128)).ravel()

    def casts(torch, values, codes):
        dtype = getattr(torch, name)
        return values.to(dtype).view(torch.uint8), codes.view(dtype).float()

    compare(
        casts,
        np.concatenate([halves[~np.isnan(halves)], extremes, np.float32([np.nan])]),
        np.arange(256, dtype=np.uint8),
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("uint64 values of 2", lambda: flowshim.tensor([1, 2**63], dtype=flowshim.uint64).sort()),
        ("add on torch.float8_e5m2", lambda: flowshim.ones(1, dtype=flowshim.float8_e5m2) + 1),
        ("gradient through torch.float8", lambda: flowshim.ones(1, requires_grad=True).to(flowshim.float8_e5m2).float().backward()),
    ],
)  # fmt: skip
def test_refusals(name, use):
    with pytest.raises(NotImplementedError, match=name):
        use()
