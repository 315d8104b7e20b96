"""Results have PyTorch's strides. The databases' samples have few dimensions, so these calls have more."""

import copy
import importlib
import itertools
import random
import re

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.databases.comparing import assert_close
from compat_tests.databases.layout_trials import strides
from compat_tests.oracle import plain, randn, tensors_in

pytestmark = pytest.mark.every_mode

# x and y are (2, 4, 6, 8), v is (2, 4, 6) and w is (2, 4, 4, 6, 2). c is as x, but always contiguous.
CALLS = """
x.masked_fill(y > 0, 1.0); c.masked_fill(y > 0, 1.0); x.masked_scatter(y > 0, c); x.index_fill(1, i, 2.0)
x.index_add(1, i, c[:, :3]); x.index_copy(1, i, c[:, :3]); x.index_put((i[1:] % 2,), c[0]); x.index_select(1, i)
x.gather(1, (y > 0).long()); x.scatter(1, (y[:, :1] > 0).long(), c); x.scatter_add(1, (y > 0).long(), c)
x.take_along_dim((y > 0).long(), 1); x.slice_scatter(c[:, :2], 1, 0, 2); x.tril(); x.triu(); x[i % 2]; x[:, i]
x[..., i]; x[:, i, i]; x[:, i, :, i]; x[y[:, :, 0, 0] > 0]; x[:, (y[0, 0] > 0).long()]; c[:, (y[0, 0] > 0).long()]
c[(y[0, 0] > 0).long(), 1:, (y[1, 0] > 0).long()]; F.embedding((x > 0).long(), c[0, 0]); x.nonzero(); (x > 0).nonzero()
x.argwhere(); x.roll(1, 1); x.roll((1, 2), (2, 3)); x.roll(3); x.flip(1); x.rot90(); t.stack([x, y, x])
t.stack([x, x, x], 1); t.stack([x, y], -1); x.roll(0, 1); x.roll(1, 0); t.stack([x, x], 2); t.stack([v, v])
t.stack([v, v], -1); t.cat([x, x], 1); t.cat([x, y]); t.hstack([x, x]); x.repeat(1, 2, 1, 1); x.repeat_interleave(2, 1)
x.tile(2); x.diff(); x.sort(1); x.argsort(); x.topk(2, 1); x.kthvalue(2, 1); x.cumsum(1); x.cumprod(1); x.cummax(1)
x.logcumsumexp(1); x.softmax(1); x.log_softmax(-1); F.softmin(x, 1); x.sum(0); x.sum(1, True); x.mean((2, 3), True)
x.amax(1); x.max(1); x.argmax(1); x.var(1); x.std(2, keepdim=True); x.norm(dim=1); x.logsumexp(1); x.prod(1)
(x > 0).any(1); x.median(1); x.sum_to_size(2, 4, 6, 8); x @ y.mT; x @ c[0, 0].T; c[0, 0, :, :6] @ x; c[0, 0, :, :4] @ v
v @ c[0, 0]; x @ c[0, 0, 0]; v.bmm(v.mT); c[0, 0, :, :4].requires_grad_() @ v; F.linear(x, c[0, 0])
F.linear(v, c[0, 0].T, c[0, 0, 0]); t.tensordot(x, y, ([1], [1])); t.einsum("bhqd,bhkd->bhqk", x, y)
t.einsum("bqhd,bkhd->bhqk", x, y); t.einsum("bhqk,bhkd->bqhd", x[..., :6], y); t.einsum("abcd,ed->eabc", x, c[0, 0])
t.einsum("abcd,abcd->dcab", x, y); t.einsum("abcd->dba", x); t.einsum("abcd->dbca", x); t.einsum("abcd,abce->ebd", x, y)
t.einsum("ab,cd->cadb", x[0, 0], y[0, 0]); t.einsum("...d,...d->...", x, y); F.scaled_dot_product_attention(x, y, y)
F.scaled_dot_product_attention(x, x, x, is_causal=True); F.scaled_dot_product_attention(x, c, c, c[0, 0, :, :6])
F.scaled_dot_product_attention(x, c, c, dropout_p=0.5); F.scaled_dot_product_attention(x, c, c[..., :4])
F.scaled_dot_product_attention(v, v, v); F.scaled_dot_product_attention(x, c[:, :2], c[:, :2], enable_gqa=True)
F.scaled_dot_product_attention(x, c[:1], c[:1])
F.scaled_dot_product_attention(x, c, c, c[0, 0, :, :6].requires_grad_()); F.batch_norm(x, None, None, training=True)
F.batch_norm(x, k, k); F.batch_norm(v, k, k); F.batch_norm(w, k, k); F.batch_norm(v[0].T, k, k); F.group_norm(x, 2)
F.group_norm(v, 2); F.group_norm(w, 2, k, k); F.instance_norm(x); F.layer_norm(x, [8]); F.rms_norm(x, [8])
F.rms_norm(x, [8], c[0, 0, 0]); F.local_response_norm(x, 2); F.normalize(x); F.max_pool1d(v, 2)
F.max_pool1d(v.requires_grad_(), 2); F.max_pool1d(v, 2, return_indices=True); F.avg_pool1d(v, 2); F.max_pool2d(x, 2)
F.max_pool2d(v, 2); F.max_pool2d(x, 2, return_indices=True); F.max_pool3d(w, 2); F.avg_pool2d(x, 2); F.avg_pool2d(v, 2)
F.avg_pool3d(w, 2); F.lp_pool1d(v, 2, 2); F.lp_pool2d(x, 2, 2); F.lp_pool3d(w, 2, 2); F.adaptive_avg_pool1d(v, 3)
F.adaptive_avg_pool2d(x, 3); F.adaptive_avg_pool2d(x, 1); F.adaptive_avg_pool3d(w, 2); F.adaptive_max_pool1d(v, 3)
F.adaptive_max_pool2d(x, 3); F.adaptive_max_pool3d(w, 2); F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)
F.max_unpool3d(*F.max_pool3d(w, 2, return_indices=True), 2); F.max_unpool1d(*F.max_pool1d(v, 2, return_indices=True), 2)
F.interpolate(x, 5); F.interpolate(v, 5); F.interpolate(v, 5, mode="linear"); F.interpolate(w, 3, mode="trilinear")
F.interpolate(x, 5, mode="bilinear", antialias=True); F.interpolate(x, 3, mode="area"); F.interpolate(v, 3, mode="area")
F.interpolate(w, 3, mode="area"); F.interpolate(x, (6, 8)); F.grid_sample(x, y[..., :2]); F.unfold(x, 2)
F.pad(x, (1, 1)); F.pad(x, (0, 0)); F.pad(x, (-1, 0)); F.pad(x, (1, -1)); F.pad(v, (1, 1)); F.pad(v, (1, 1), "reflect")
F.pad(x, (1,) * 4, "reflect"); F.pad(x, (1,) * 4, "replicate"); F.pad(x, (1,) * 4, "circular")
F.pad(x, (1,) * 6, "replicate"); F.pixel_shuffle(x.repeat_interleave(2, 1).contiguous(memory_format=t.channels_last), 2)
F.pixel_unshuffle(x, 2); F.channel_shuffle(x, 2); F.conv1d(v, c[0, :, :4, :2])
F.conv1d(c[0, :, :4], v.repeat(1, 1, 1)[..., :2]); F.conv1d(c[0, :, :4], v); F.conv_transpose1d(v, c[0, :, :4, :2])
F.conv_transpose1d(c[0, :, :2], v); F.conv2d(x, c[:, :, :2, :2]); F.conv2d(c, y[..., :3, :3])
F.conv2d(v, c[:, :2, :2, :2]); F.conv2d(c[0], y[..., :3, :3]); F.conv3d(w, t.ones(3, 4, 2, 2, 1))
F.conv3d(x, t.ones(3, 2, 2, 2, 1)); F.conv_transpose2d(x, t.ones(4, 3, 2, 2))
F.conv_transpose3d(w, t.ones(4, 3, 2, 2, 1)); F.relu(x); F.gelu(x); F.silu(x); F.elu(x); F.leaky_relu(x); F.hardtanh(x)
F.relu6(x); F.hardswish(x); F.hardsigmoid(x); F.mish(x); F.softplus(x); F.logsigmoid(x); F.prelu(x, k); F.glu(x, 1)
F.threshold(x, 0, 1); F.rrelu(x); F.rrelu(x, training=True); F.softshrink(x); F.hardshrink(x); F.gumbel_softmax(x)
F.cosine_similarity(x, y); F.pairwise_distance(x, y); F.mse_loss(x, y, reduction="none")
F.l1_loss(x, y, reduction="none"); F.smooth_l1_loss(x, y, reduction="none"); F.huber_loss(x, y, reduction="none")
F.soft_margin_loss(x, y, reduction="none"); F.kl_div(x, y.abs(), reduction="none")
F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), reduction="none")
F.binary_cross_entropy_with_logits(x, y, reduction="none"); F.poisson_nll_loss(x, y, reduction="none")
F.gaussian_nll_loss(x, y, c.abs(), reduction="none"); F.hinge_embedding_loss(x, y.sign(), reduction="none")
F.margin_ranking_loss(x, y, c.sign(), reduction="none"); F.cross_entropy(x, (y[:, 0] > 0).long(), reduction="none")
F.cross_entropy(x, y.softmax(1), reduction="none"); x.clamp(y, y + 1); x.clamp_min(0); x.clamp_max(y); x.max(y)
x.lerp(y, 0.5); x.lerp(y, c); x.addcmul(y, c); x.isclose(y); x // y; x % y; x**2; 2**x; x.abs() ** y; 1 - x; 1 / x
t.rsub(x, y); x.where(y > 0, c); x.where(y > 0, 0.0); x.nan_to_num(); x.isnan(); x.isfinite(); x.isinf()
x.logical_and(y); ~(x > 0); x.round(decimals=1); x.ldexp(y); x.float_power(2); x.nextafter(y); x.half(); x.clone()
t.zeros_like(x); t.full_like(x, 2); t.bucketize(x, k); t.isin(x, k); x.type(t.float64); x.frexp(); F.dropout(x)
F.dropout2d(x); F.dropout1d(v); F.alpha_dropout(x, training=True); F.dropout(x, inplace=True); F.dropout(x, 1.0)
t.rand_like(x); t.randn_like(x); t.randint_like(x, 9); t.bernoulli(x.sigmoid()); x.bernoulli(0.3); x.bernoulli_(0.3)
x.bernoulli_(y.sigmoid()); x.uniform_(); x.normal_(); x.random_(9); x.exponential_(); x.int().random_()
t.normal(x, 1.0); t.normal(x, y.abs()); t.normal(0.0, y.abs()); t.poisson(x.abs()); x.log_normal_()
t.nn.LSTM(6, 3, batch_first=True)(v); t.nn.GRU(6, 3, 2, batch_first=True, dropout=0.5, bidirectional=True)(v)
x.select_scatter(c[:, 0], 1, 0); x.diagonal_scatter(c[0, 0, :, :, None].expand(6, 8, 2)); x.sum_to_size(4, 1, 8)
t.float_power(2, x); x.ldexp(y.long()); c.ldexp(y); x.__rtruediv__(y)
t.fft.irfft(x, dim=1); t.fft.irfft(x, 20); t.fft.hfft2(x); t.fft.irfftn(x, dim=(2, 0, 1)); t.fft.hfftn(x, (3, 9, 4))
t.unravel_index((x > 0).long(), (1, 2, 1)); t.linalg.lstsq(x.mT, y.mT, driver="gelsd"); t.linalg.lstsq(x.mT, y[:, :, 0])
c[(y[0, 0] > 0).long(), (x[0, 0] > 0).long()]; F.conv_transpose3d(w[:1], t.ones(4, 3, 2, 2, 1))
F.conv_transpose3d(w.double(), t.ones(4, 3, 2, 2, 1).double()); F.conv_transpose3d(x, t.ones(2, 1, 1, 4, 4))
x.diff(0, append=y); x.round().unique(dim=2); x.unique_consecutive(True, True, 1); t.stack([w, w, w, w], 2)
t.masked.logaddexp(x, y, input_mask=c[0] > 0); t.linalg.solve(t.eye(6).expand(2, 4, 6, 6), v)
t.linalg.solve_ex(t.eye(8), x, left=False); t.linalg.solve(t.eye(4).expand(2, 3, 4, 4), k)
t.nn.RNN(6, 3)(v); t.nn.MultiheadAttention(6, 2, batch_first=True)(v, v, v)
t.nn.MultiheadAttention(6, 2, 0.5, batch_first=True)(v, v, v, need_weights=False)
t.nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)(v)
t.nn.TransformerEncoderLayer(6, 2, 8, batch_first=True).eval()(v)
t.nn.TransformerDecoderLayer(6, 2, 8, batch_first=True, norm_first=True)(v, v)
t.nn.InstanceNorm2d(4, track_running_stats=True).eval()(x); t.nn.Upsample(scale_factor=2)(x)
t.nn.Embedding(2, 3)((v > 0).long())
x[:1] * F.conv2d(F.adaptive_avg_pool2d(x[:1], 1), t.ones(4, 4, 1, 1)).sigmoid(); x[:1] + y[:1]; x[:, :1] * y
F.interpolate(F.adaptive_avg_pool2d(x, 1).relu(), 3); F.conv2d(x[:, :1].relu(), t.ones(3, 1, 2, 2))
F.conv2d(F.batch_norm(x[:1], k, k).relu(), t.ones(3, 4, 2, 2)); x.mean((2, 3), True) * y
"""
SHAPES = {"x": (2, 4, 6, 8), "y": (2, 4, 6, 8), "v": (2, 4, 6), "w": (2, 4, 4, 6, 2)}


def stored(framework, values, order, has_gaps=False):
    """The values, with their dimensions in this order in memory."""
    memory = np.array(values.transpose(order), order="C")
    if has_gaps:
        tensor = framework.tensor(np.concatenate([memory, memory], -1))[..., : memory.shape[-1]]
    else:
        tensor = framework.tensor(memory)
    return tensor.permute(np.argsort(order).tolist()).detach()


def arrangements():
    """For each name, an order and whether there are gaps: the usual ones, and then some at random."""
    usual = (sorted, lambda dims: [0, *dims[2:], 1], lambda dims: [0, 2, 1, *dims[3:]], lambda dims: dims[::-1])
    for order, has_gaps in itertools.product(usual, (False, True)):
        yield {name: (order([*range(len(shape))]), has_gaps) for name, shape in SHAPES.items()}
    source = random.Random(0)
    for _ in range(6):
        yield {name: (source.sample(range(len(shape)), len(shape)), False) for name, shape in SHAPES.items()}


def answer(framework, call, arrangement):
    used = SHAPES.keys() & re.findall(r"\w+", call)
    names = {n: stored(framework, randn(*SHAPES[n], seed=ord(n)), *arrangement[n]) for n in used}
    names |= {"t": framework, "F": framework.nn.functional, "c": framework.tensor(randn(*SHAPES["x"]))}
    names |= {"i": framework.tensor([3, 0, 1]), "k": framework.arange(1.0, 5.0)}
    framework.manual_seed(0)
    result = eval(call, names)
    return strides(framework, result), plain(framework, result)


def _each():
    """In PyTorch too, a GPU lays out transposed volumes otherwise, and draws more bits for an int32."""
    calls = CALLS.strip().replace("\n", "; ").split("; ")
    is_cpus = re.compile(r"conv_transpose3d|int\(\).random_").search
    return [pytest.param(call, marks=[pytest.mark.cpu_only] if is_cpus(call) else []) for call in calls]


@pytest.mark.parametrize("call", _each())
def test_strides_and_values(call):
    wrong = []
    for arrangement in arrangements():
        (want, values), (got, our_values) = (answer(t, call, arrangement) for t in (torch, flowshim))
        assert_close(values, our_values)
        if got != want:
            wrong.append(f"with {arrangement}: want {want}, got {got}")
    assert not wrong, f"strides differ {wrong[0]}"


POINTWISE = {
    "add": lambda t, a, b, c: a + b,
    "compare": lambda t, a, b, c: a < b,
    "maximum": lambda t, a, b, c: t.maximum(a, b),
    "where": lambda t, a, b, c: t.where(a > 0, b, c),
    "addcmul": lambda t, a, b, c: a.addcmul(b, c),
    "unary": lambda t, a, b, c: (a.exp(), b.floor(), c * 2),
    "expanded": lambda t, a, b, c: t.broadcast_tensors(a, b)[0] * c,
}


@pytest.mark.parametrize("least", [2, 1])
@pytest.mark.parametrize("name", POINTWISE)
def test_pointwise_with_mixed_layouts_and_broadcasting(name, least):
    """`least` bounds the sizes of the result. The other operands may have size 1 anywhere."""
    source = random.Random(0)
    for _ in range(150):
        full, operands = source.choices(range(least, 5), k=source.randint(2, 5)), []
        for seed in range(3):
            shape = [n if source.random() < 0.8 else 1 for n in full][source.choice([0, 0, 1]) :]
            if least > 1 and seed == 1:  # what the first lacks, the second supplies
                first = (1, *operands[0][0].shape)[-len(full) :]
                shape = [n if had == 1 else own for n, had, own in zip(full, first, [1, *shape][-len(full) :])]
            order = source.sample(range(len(shape)), len(shape))
            operands.append((randn(*shape, seed=seed), order, source.random() < 0.3))
        want, got = (POINTWISE[name](t, *(stored(t, *operand) for operand in operands)) for t in (torch, flowshim))
        assert strides(flowshim, got) == strides(torch, want), (
            f"strides differ for {[(x.shape, *rest) for x, *rest in operands]}"
        )
        assert_close(plain(torch, want), plain(flowshim, got))


def _channels_last_network(t):
    nn = t.nn
    t.manual_seed(0)
    first = [nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    second = [nn.Dropout(0.2), nn.Conv2d(8, 4, 1), nn.Upsample(scale_factor=2), nn.Conv2d(4, 6, 3, groups=2), nn.GELU()]
    head = [nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(24, 5)]
    return nn.Sequential(*first, *second, *head).to(memory_format=t.channels_last)


OPTIMIZERS = {"SGD": {"momentum": 0.9}, "Adam": {}, "AdamW": {"amsgrad": True}, "Adagrad": {}, "RMSprop": {"eps": 1e-3}}


@pytest.mark.parametrize("images_too", [True, False])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_in_channels_last(name, images_too):
    def train(t):
        model = _channels_last_network(t)
        optimizer = getattr(t.optim, name)(model.parameters(), lr=0.01, **OPTIMIZERS[name])
        images = stored(t, randn(4, 3, 8, 8), [0, 2, 3, 1] if images_too else [0, 1, 2, 3]).requires_grad_()
        for _ in range(3):
            optimizer.zero_grad()
            loss = t.nn.functional.cross_entropy(model(images), t.arange(4))
            loss.backward()
            optimizer.step()
        state = [[value for _, value in sorted(optimizer.state[p].items())] for p in model.parameters()]
        found = [loss, images.grad, [*model.parameters()], [p.grad for p in model.parameters()], state]
        return strides(t, found), plain(t, found)

    (want, values), (got, our_values) = train(torch), train(flowshim)
    assert got == want
    assert_close(values, our_values)


@pytest.mark.parametrize(
    ("writer", "reader"),
    [("flowshim", "flowshim"), pytest.param("flowshim", "torch", marks=pytest.mark.cpu_only), ("torch", "flowshim")],
)
def test_checkpoints_keep_channels_last(writer, reader, tmp_path):
    def restored(writer, reader):
        model = _channels_last_network(writer)
        optimizer = writer.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        model(writer.tensor(randn(4, 3, 8, 8))).sum().backward()
        optimizer.step()
        writer.save([model.state_dict(), optimizer.state_dict()], tmp_path / "saved.pt")
        weights, state = reader.load(tmp_path / "saved.pt")
        model = _channels_last_network(reader)
        optimizer = reader.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        model.load_state_dict(weights)
        optimizer.load_state_dict(state)
        copied = copy.deepcopy(model).double()
        found = [weights, model.state_dict(), copied.state_dict(), optimizer.state_dict()["state"]]
        return strides(reader, found), plain(reader, tensors_in(reader, found))

    want, values = restored(torch, torch)
    got, our_values = restored(*map(importlib.import_module, (writer, reader)))
    assert got == want
    assert_close(values, our_values)
