"""onnx.export: onnxruntime must give the model's own values at other sizes than the example's, or fail."""
# ruff: noqa: E501

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import flowshim as torch
from flowshim import nn
from flowshim.nn import functional as F
from flowshim.utils._pytree import tree_leaves

pytestmark = pytest.mark.cpu_only
NAMES = dict(torch=torch, nn=nn, F=F, T=torch.tensor, inf=float("inf"))


def session_of(model, *inputs, **options):
    file = io.BytesIO()
    torch.onnx.export(model, inputs, file, **options)
    onnx.checker.check_model(onnx.load_from_string(file.getvalue()), full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(file.getvalue(), settings)


def assert_agrees(session, model, *inputs):
    found = session.run(None, {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=True)})
    with torch.no_grad():
        wanted = tree_leaves(model(*(x.clone() for x in inputs)))
    for place, (got, want) in enumerate(zip(found, wanted, strict=True)):
        want = torch.as_tensor(want).numpy()
        assert (got.dtype, got.shape) == (want.dtype, want.shape), place
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=f"output {place}")


def function_of(program):
    """Of x, whose shape is [batch, 4, height, 6]. `m` is a module, which is made before `->`."""
    module, _, body = program.rpartition(" -> ")
    *steps, last = body.split("; ")
    names = dict(NAMES, m=eval(module, NAMES).eval() if module else None)
    exec(f"def function(x): {'; '.join([*steps, f'return {last}'])}", names)
    return names["function"]


def programs(text):
    return pytest.mark.parametrize("program", [pytest.param(line, id=line[:60]) for line in text.strip().splitlines()])


@pytest.mark.parametrize("opset", [20, pytest.param(13, marks=pytest.mark.long)])
@programs("""
[getattr(x, name)() for name in 'abs neg exp sigmoid tanh sin cos atan erf floor ceil round trunc frac sign square relu expm1 exp2 erfc'.split()]
[getattr(x.abs() + 1, name)() for name in 'log log2 log10 log1p sqrt rsqrt reciprocal'.split()]
[getattr(F, name)(x) for name in 'relu6 selu elu celu silu mish gelu hardsigmoid hardswish hardtanh softsign softplus logsigmoid tanhshrink leaky_relu'.split()]
F.gelu(x, approximate='tanh'), F.softplus(x, 2, 1), F.threshold(x, 0.1, 2.), F.glu(x, 1), F.prelu(x, T([.1, .2, .3, .4])), F.dropout(x, 0.5, False)
n = (x * 5).long(); n // 2, n % 3, n % -3, n / 2, x // 0.3, x % 0.7, torch.div(n, 2, rounding_mode='trunc'), 2 - x, 2 / (x + 9), 2 ** x, x ** 2, n * 0.5, torch.add(x, n, alpha=2), x.fmod(0.3)
n = (x * 5).long(); n > 0.5, n == 1, n != 1, x <= 0, x >= n, (x > 0) & (n < 2), ~(x > 0) | (n > 3), (x > 0) == (n > 0), torch.logical_xor(x, n), (x > 0) * (n > 1), (x > 0) + 1
x.clamp(-0.5, 0.5), x.clamp(min=0), x.clamp_max(x.mean()), x.long().clamp(0, 1), torch.max(x, -x), torch.minimum(x, T(0.)), torch.where(x > 0, x, 0), x.masked_fill(x > 0, -inf), x.lerp(-x, 0.3)
y = x.log() / x.round(); y.isnan(), y.isinf(), y.isfinite(), y.nan_to_num(1., 2., 3.)
x.sum(), x.sum((1, 2), keepdim=True), x.mean(axis=0), x.amax(-1), x.max(), x.max(1), x.min(2, True), x.argmax(), x.argmin(1), x.prod(1), x.logsumexp(2), (x > 0).sum(0), (x > 0).any(1), (x > -2).all(), x.cumsum(2), (x > 0).cumsum(0)
x.var(2), x.std(), x.var((1, 2), False, True), x.std(1, correction=0), x.norm(), x.norm(1, 2), x.norm(3, -1, True), torch.linalg.norm(x, inf, 1), F.normalize(x), F.cosine_similarity(x, x[:, :1]), torch.cdist(x, x + 3), torch.cdist(x, x, 1)
x.softmax(1), F.log_softmax(x, 2), x.topk(2), x.sort(2, descending=True), x.argsort(1), x @ x.mT, torch.einsum('bchw,bcgw->bhg', x, x), torch.einsum('...ij,...kj', x, x), torch.outer(x[0, 0, 0], x[:, 0, 0, 0])
x.view(x.size(0), -1), x.reshape(-1, 6), x.flatten(0, 2), x.unflatten(1, (2, -1)), x.permute(2, 0, 3, 1), x.movedim(0, 2), x[0, 0].T, x[:, :1].squeeze(1), x.unsqueeze(-1), x.view(x.shape[:1] + (24, -1)), x.view(*x.shape[:-1], 2, 3).float().half()
x[:, :1].expand(-1, 3, -1, -1), x.repeat(1, 2, 1, 1, 2), x.repeat_interleave(2, 2), torch.cat([x, x.long()], 2), torch.stack([x, x], -1), x.split(3, 1), x.split([1, 5], -1), x.chunk(2, 2), x.unbind(1), x.narrow(2, -2, 2), x.flip(0, 2), x.roll((1, -2), (2, 3)), x.tril(), x.triu(1)
b, h = x.shape[0], x.size(2); torch.zeros(b, h), x.new_ones((b, 2)), torch.full((h,), b), torch.arange(h), torch.arange(1, h, 2).float(), torch.eye(h), torch.ones_like(x), x / h, x * h ** -0.5, x[:, :, : h // 2], x.numel(), T([b, h]), torch.meshgrid(torch.arange(b), torch.arange(h), indexing='ij')
c = torch.arange(20.); v = c[: x.size(2)]; w = v + 0; c.data.mul_(2); w, v * 1, torch.ones(2, 1)[:1].expand(x.size(0), -1), torch.broadcast_tensors(x[:2], x[:1].expand(x[:2].shape)), torch.ones(6, 6)[: x.size(2) - 1], torch.rand(()).dim()
n = x.shape[0]; k = n; n += 1; torch.zeros(n, k)
x[0], x[-1, 1], x[..., 1:5:2], x[:, None, :, -2:], x[:, [0, 2]], x[:, T([0, 1]), :, T([-1, 2])], x[:, :, T([[0], [1]]), T([1, 2])], x[x > 0], x[x[:, 0, 0, 0] > 0], x[torch.arange(x.size(0)), x[:, :, 0, 0].argmax(1)], (x > 1).nonzero()
i = x.argsort(1)[:, :2]; x.gather(1, i), x.scatter(1, i, 2.), x.scatter(1, i, -x), x.index_select(3, T([5, 0])), F.one_hot(i, 4), F.embedding(i, x[0, :, 0])
y = x.clone(); y[:, 0] = 1; y[..., 1:3] *= 2; y[y > 1] = 0; y[:, T([1, 2])] = x[:, :2]; y
y = x + 0; v = y[:, 1]; y.mul_(2); w = v + 0; v.zero_(); y.transpose(0, 1)[2].add_(1); F.relu(y[:, 3], inplace=True); y, v, w
y = torch.zeros(2, 6); row = y[1]; y[1:] = x[0, 0, :1]; z = x * 2; z.unsqueeze_(0); z.add_(1); y, row + 1, z
F.pad(x, (1, 2, 0, 1), value=3.), F.pad(x, (1, 1, 1, 1), 'reflect'), F.pad(x, (2, 0, 1, 0), 'replicate'), F.pad(x, (-1, 1, 0, x.size(2) % 2)), F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[:, :, :4], 2), F.unfold(x, 2, padding=1, stride=2), x.unfold(2, 3, 2), torch.channel_shuffle(x, 2)
F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 3, 2, ceil_mode=True), F.max_pool2d(x, 2, 3, 1, ceil_mode=True), F.max_pool1d(x[0], 2, 1, 0, 2), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2, ceil_mode=True), F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 4)), F.adaptive_max_pool2d(x, 1)
[F.interpolate(x, mode=mode, **to) for mode in ('nearest', 'nearest-exact', 'bilinear', 'bicubic', 'area') for to in ({'scale_factor': 2}, {'scale_factor': 1.7}, {'size': (x.size(2) + 3, 4)})], F.interpolate(x, scale_factor=1.5, mode='bilinear', align_corners=True)
F.scaled_dot_product_attention(x, x, x, is_causal=True), F.scaled_dot_product_attention(x, x, x, x @ x.mT > 5), F.scaled_dot_product_attention(x, x[:, :2], x[:, :2], scale=0.3, enable_gqa=True)
nn.Sequential(nn.Conv2d(4, 4, 2, padding='same', groups=2), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 4, 3, 2, 1, 1), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.LayerNorm(12), nn.RMSNorm(12), nn.Linear(12, 2)) -> m(x)
nn.TransformerEncoderLayer(6, 2, 8, batch_first=True) -> m(x[:, 0], src_key_padding_mask=x[:, 1, :, 0] > 1)
nn.ModuleList([nn.LSTM(6, 3, 2, batch_first=True, bidirectional=True), nn.GRU(6, 3), nn.RNN(6, 3, nonlinearity='relu', bias=False)]) -> [each(x[:, 0]) for each in m]
""")
@pytest.mark.long
def test_other_sizes(program, opset):
    torch.manual_seed(0)
    function = function_of(program)
    axes = {"x": {0: "batch", 2: "height"}}
    session = session_of(function, torch.randn(2, 4, 6, 6), dynamic_axes=axes, opset_version=opset)
    for batch, height in ((2, 6), (1, 5), (3, 9)):
        assert_agrees(session, function, torch.randn(batch, 4, height, 6))
    x = torch.randn(1, 4, 5, 6)
    assert_agrees(session_of(function, x, opset_version=opset), function, x)


@programs("""
x.view(len(x), -1) # len
x.view(int(x.size(0) * 2), -1) # dynamic size batch
[x[i] for i in range(x.size(0))] # dynamic size batch
[row for row in x] # number of its results
x * x.max().item() # depends on the inputs
torch.from_numpy(x.numpy() + 1) # depends on the inputs
x + torch.randn(6) # random
F.dropout(x) # random
x.lgamma() # lgamma to ONNX: it has no translation
x.view(torch.int32) # another dtype
F.max_pool2d(x, x.size(0)) # needs fixed
""")
def test_what_would_be_baked_in_is_refused(program):
    body, _, message = program.partition(" # ")
    with pytest.raises(NotImplementedError, match=message):
        session_of(function_of(body), torch.randn(2, 4, 6, 6), dynamic_axes={"x": {0: "batch"}})


@pytest.mark.filterwarnings("ignore:The branch")
@programs("""
x + 1 if x.size(0) < 4 else x - 1
x[: min(x.size(0), 4)]
x + 1 if x.sum() < 500 else x - 1
""")
def test_a_branch_is_checked_when_the_model_runs(program):
    function = function_of(program)
    session = session_of(function, torch.ones(2, 4, 6, 6), dynamic_axes={"x": [0]})
    assert_agrees(session, function, torch.ones(3, 4, 6, 6))
    with pytest.raises(Exception, match="exported for inputs where the condition at <string>:1"):
        assert_agrees(session, function, torch.ones(5, 4, 6, 6))


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.dropout = nn.Linear(300, 2), nn.Dropout()

    def forward(self, x, scale=1.0, *, shift=None):
        return {"sum": self.dropout(self.layer(x)) * scale + shift, "rest": (x[:, 0], None)}


def test_names_keywords_and_files(tmp_path):
    model, batch = Pair(), torch.export.Dim("batch")
    program = torch.onnx.export(
        model, (torch.ones(2, 300), 2.0), kwargs={"shift": torch.ones(2, 1)}, output_names=["y"],
        dynamic_shapes={"x": {0: batch}, "scale": None, "shift": (batch, None)},
    )  # fmt: skip
    assert model.training and model.dropout.training
    program.save(tmp_path / "model.onnx", external_data=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [(each.name, each.shape) for each in (*session.get_inputs(), *session.get_outputs())] == [
        ("x", ["batch", 300]), ("shift", ["batch", 1]), ("y", ["batch", 2]), ("output_1", ["batch"]),
    ]  # fmt: skip
    assert {each.name for each in program.model_proto.graph.initializer} >= {"layer.weight", "layer.bias"}
    assert (tmp_path / "model.onnx.data").exists()
    x, shift = torch.randn(5, 300), torch.randn(5, 1)
    torch.testing.assert_close(
        program(x, shift=shift)[0], model.eval()(x, 2.0, shift=shift)["sum"], rtol=1e-4, atol=1e-5
    )


def test_an_axis_of_no_input_is_an_error():
    with pytest.raises(ValueError, match="dynamic_axes has .'images'."):
        session_of(nn.ReLU(), torch.ones(2), dynamic_axes={"images": [0]})


def test_functions_and_custom_ops_are_exported_as_their_parts():
    class Cube(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x**3)

    twice = torch.library.custom_op(
        "onnx_tests::twice", lambda x: x * 2, mutates_args=(), schema="(Tensor x) -> Tensor"
    )

    def function(x):
        return torch.ops.aten.add.Tensor(twice(Cube.apply(x)), x)

    assert_agrees(session_of(function, torch.ones(2), dynamic_axes={"x": [0]}), function, torch.randn(3))


@pytest.mark.parametrize("name", ["TransE", "TransH"])
def test_the_knowledge_graph_models(name):
    source = (Path(__file__).parent.parent / "examples/knowledge_graph/models.py").read_text()
    names = {}
    exec(
        source.replace("import torch\n", "import flowshim as torch\n").replace("import torch.", "import flowshim."),
        names,
    )
    model = names[name](9, 9, 8, 1.0, 1)
    example = torch.randint(9, (2, 3)), torch.randint(9, (4, 3))
    session = session_of(model, *example, dynamic_axes={"positive": [0], "negative": [0]}, opset_version=11)
    assert_agrees(session, model, torch.randint(9, (5, 3)), torch.randint(9, (15, 3)))
    session = session_of(model.score, example[0], dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    assert_agrees(session, model.score, torch.randint(9, (7, 3)))


LIBRARIES = """
import pytest, torch, torchvision, transformers
from compat_tests.test_onnx import assert_agrees, session_of

torch.manual_seed(0)
models = [torchvision.models.get_model(name) for name in "resnet18 mobilenet_v3_small shufflenet_v2_x0_5 convnext_tiny swin_t".split()]
models.append(torchvision.models.VisionTransformer(64, 16, 2, 2, 16, 32))
torch.nn.init.normal_(models[-1].heads.head.weight)
for model in models:
    session = session_of(model, torch.randn(1, 3, 64, 64), dynamic_axes={"x": [0]})
    assert_agrees(session, model.eval(), torch.randn(3, 3, 64, 64))
sizes = dict(vocab_size=50, hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=32)
bert, ids = transformers.BertModel(transformers.BertConfig(**sizes)).eval(), torch.randint(50, (3, 9))
axes = dict.fromkeys(["input_ids", "attention_mask"], {0: "batch", 1: "length"})
session = session_of(bert, ids[:2, :5], torch.ones(2, 5).long(), dynamic_axes=axes)
for some in (ids, ids[:1, :4], ids[:1, :2] + 9):
    assert_agrees(session, bert, some.clamp(max=49), (some > 8).long())
with pytest.raises(Exception, match="exported for inputs where the condition at sdpa_attention.py"):  # length > 1
    assert_agrees(session, bert, ids[:1, :1], torch.ones(1, 1).long())
"""


@pytest.mark.long
def test_torchvisions_classifiers_and_bert():
    command = [sys.executable, "-c", "import flowshim.redirect" + LIBRARIES]
    done = subprocess.run(command, capture_output=True, text=True, timeout=500, cwd=Path(__file__).parent.parent)
    assert done.returncode == 0, done.stderr[-3000:]
