"""The meta device."""
# ruff: noqa: E501

import pytest

import flowshim
from compat_tests.snippets import cases, check

pytestmark = pytest.mark.cpu_only

DESCRIBE = "M = lambda *shape, **k: torch.empty(shape, device='meta', **k); D = lambda *ts: [(tuple(t.shape), str(t.dtype), str(t.device), t.requires_grad, t.is_leaf) for t in ts];;"
PROGRAMS = r"""
x = M(2, 3); D(x, x.long(), x.half(), x + 1, x.long() / 2, x > 0, x * T(2.0)), x.is_meta, x.is_cpu, x.is_cuda, x.stride(), x.numel(), x.data_ptr(), x.untyped_storage().nbytes(), repr(x), repr(x.long()), repr(nn.Parameter(x)), x.device == torch.device("meta"), f"{M()}"
with torch.device("meta"):;; made = torch.zeros(10**6, 10**6), torch.arange(0, 7, 2), torch.arange(0.5, 3), T([[1, 2]]), torch.randn(3, dtype=torch.cfloat), torch.eye(3), torch.full((2,), True), torch.linspace(0, 1, 5), torch.randint(5, (2,)), torch.hann_window(8), torch.ones(2, device="cpu"), torch.from_numpy(np.ones(2)), torch.Tensor(2), torch.as_tensor(np.ones(2)), torch.zeros(2, dtype=torch.int16), torch.randperm(4), torch.tril_indices(3, 3);;D(*made)
with torch.device("meta"):;; net = nn.Sequential(nn.Embedding(10**9, 64), nn.Linear(64, 8), nn.LSTM(8, 8), nn.MultiheadAttention(8, 2), nn.BatchNorm2d(3)); nn.init.trunc_normal_(net[1].weight); nn.init.orthogonal_(net[1].weight); M(3).uniform_().bernoulli_(); F.dropout(M(5));;D(*net.state_dict(keep_vars=True).values()), torch.rand(2)
net = nn.Linear(3, 2, device="meta").to_empty(device="cpu"); net.reset_parameters(); type(net.weight) is nn.Parameter, net(torch.ones(3))
net = nn.Linear(2, 1, device="meta"); net.load_state_dict({"weight": torch.ones(1, 2), "bias": torch.zeros(1)}, assign=True); net(torch.ones(2)), net.weight.requires_grad
net = nn.Linear(2, 1).to("meta").half(); D(net.weight), isinstance(net.weight, nn.Parameter), type(net.weight) == nn.Parameter, type(net.weight).__name__, type(type(net.weight)(A(2), requires_grad=False)) is nn.Parameter
file = io.BytesIO(); torch.save({"a": A(2, 3).t(), "m": M(4), "p": nn.Parameter(M(2))}, file); file.seek(0); back = torch.load(file, map_location="meta"); D(*back.values()), back["a"].stride(), D(pickle.loads(pickle.dumps(M(3).half())))
net = nn.Linear(2, 2, device="meta"); net.tied = net.weight; twin = copy.deepcopy(net); D(twin.weight), twin.tied is twin.weight, twin.weight is net.weight
x = M(2, 3, 4); views = x[0], x[:, 1:, ::2], x.mT, x.view(6, 4), x.expand(5, 2, 3, 4), x.unsqueeze(1), x.diagonal(), x.unfold(2, 2, 1), *x.split(2, 2), x[..., None], x.permute(2, 0, 1).contiguous(), x.mT.reshape(-1), x.view(torch.uint8), x.clone().transpose_(0, 1); D(*views), [(v.stride(), v.storage_offset()) for v in views]
x = M(5, 6, 7); i = M(2, 3).long(); D(x[i], x[:, i], x[[0, 1], :, [1, 2]], x[T([True] * 5)], torch.cat([x, x], 1), torch.stack([x, x]), x.repeat(2, 1, 1), x.topk(3).indices, x.sum((0, 2), keepdim=True), x.max(1).indices, x @ M(7, 900), torch.einsum("abc,cd->adb", x, M(7, 2)), F.pad(x, (1, 2)), x.repeat_interleave(2, 1))
net = nn.Sequential(nn.Conv2d(3, 512, 7, 2, 3), nn.BatchNorm2d(512), nn.ReLU(True), nn.MaxPool2d(3, 2, 1), nn.ConvTranspose2d(512, 64, 2, 2, groups=4), nn.GroupNorm(8, 64), nn.Upsample(scale_factor=1.5), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.LayerNorm(256), nn.Linear(256, 10)).to("meta"); out = net(M(4096, 3, 224, 224)); D(out, F.cross_entropy(out, M(4096).long()))
layer = nn.TransformerEncoderLayer(1024, 16, batch_first=True, device="meta"); D(layer(M(64, 2048, 1024)), nn.Embedding(50000, 1024, device="meta")(M(8, 9).long()))
x = M(2); D(torch.zeros_like(x), torch.zeros_like(x, device="cpu"), torch.empty_like(A(2), device="meta"), x.new_ones(3), x.new_ones(3, device="cpu"), A(2).to(x), A(2).new_zeros(1, device="meta"), x.copy_(A(2)), nn.utils.skip_init(nn.Linear, 2, 2).weight)
x = M(2); x[0] = 1; x.data = M(3); x.requires_grad_(); D(x, x.detach(), x.data, x * 2)
!M(2).cpu()
!M(2).to("cpu")
!M(1).item()
!bool(M(1))
!M(2).tolist()
!M(2).numpy()
!M(2).nonzero()
!A(2).copy_(M(2))
!M(2) + A(2)
!M(2) + M(3)
!M(2, 3) @ M(2, 3)
!M(2, 3).t().view(6)
!nn.Linear(1, 1, device="meta").to("cpu")
!nn.Conv1d(2, 1, 1, device="meta")(M(1, 3, 4))
!p = nn.Parameter(M(2)); p.data = A(2); p
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check("!" * program.startswith("!") + DESCRIBE + program.removeprefix("!"))


def test_a_backward_pass_is_refused():
    with pytest.raises(NotImplementedError, match="autograd through a meta tensor"):
        flowshim.ones(2, device="meta", requires_grad=True).sum().backward()
