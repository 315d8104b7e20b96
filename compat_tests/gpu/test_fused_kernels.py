"""The CUDA entries of the ops' records, against PyTorch on the CPU."""

import numpy as np
import pytest
import torch

from compat_tests.simulated_cuda import counted, launches, run

pytestmark = pytest.mark.on_gpu
LABELS = np.random.RandomState(0).randint(0, 5, (4, 3, 2))
SEEN = np.random.RandomState(0).rand(2, 1, 4, 6) < np.array([0, 0.5, 0.7, 1]).reshape(4, 1)


def beside(T, array, like):
    return T.tensor(array, device=like.device, dtype=like.dtype if array.dtype.kind == "f" else None)


def batch_norm(T, x, *weights):
    """A step of training, and the evaluation after it."""
    dtype = T.promote_types(x.dtype, T.float32)
    weights = [each.to(dtype) for each in weights]
    running = [T.full((x.shape[1],), 0.5, device=x.device, dtype=dtype) for _ in range(2)]
    result = T.nn.functional.batch_norm(x, *running, *weights, training=True, momentum=0.3)
    with T.no_grad():
        return T.nn.functional.batch_norm(x, *running, *weights), result


def cell(kind):
    def step(T, x, h, *weights):
        module = getattr(T.nn, kind)(4, 5)
        x, h = x / 8, h / 8  # half precision loses the slope of a gate that is nearly shut
        named = dict(zip(dict(module.named_parameters()), weights))
        return T.func.functional_call(module, named, (x, (h, h * 2) if kind == "LSTMCell" else h))

    gates = 20 if kind == "LSTMCell" else 15
    return step, [(3, 4), (3, 5), (gates, 4), (gates, 5), (gates,), (gates,)]


def functional(name, *args, **kwargs):
    return lambda T, *inputs: getattr(T.nn.functional, name)(*inputs, *args, **kwargs)


def normalization(name, setting):
    return lambda T, x, *weights: getattr(T.nn.functional, name)(x, setting, *weights)


def attention(mask=None, **settings):
    def attend(T, q, k, v):
        given = None if mask is None else beside(T, mask, q)
        return T.nn.functional.scaled_dot_product_attention(q, k, v, given, **settings)

    return attend, [(2, 2, 4, 8), (2, 2, 6, 8), (2, 2, 6, 8)]


ROWS = [(3, 6)]
# The function, its inputs' shapes, a kernel that it must launch in float32, and the most launches with backward().
CASES = {
    "relu": (functional("relu"), ROWS, "relu_grad", 2),
    "sigmoid": (functional("sigmoid"), ROWS, "sigmoid_grad", 2),
    "gelu": (functional("gelu"), ROWS, "gelu_grad", 2),
    "gelu_tanh": (functional("gelu", approximate="tanh"), ROWS, "fast_gelu_grad", 2),
    "silu": (functional("silu"), ROWS, "silu_grad", 2),
    "hardswish": (functional("hardswish"), ROWS, "hardswish_grad", 2),
    "hardsigmoid": (functional("hardsigmoid"), ROWS, "hardsigmoid_grad", 2),
    "leaky_relu": (functional("leaky_relu", 0.2), ROWS, "leaky_relu_grad", 2),
    "hardtanh": (functional("hardtanh", -0.3, 0.7), ROWS, "hardtanh_grad", 3),
    "relu6": (functional("relu6"), ROWS, "hardtanh_grad", 3),
    "elu": (functional("elu", 0.7), ROWS, "elu_grad", 7),
    "celu": (functional("celu", alpha=0.7), ROWS, "celu_grad", 8),
    "selu": (functional("selu"), ROWS, "selu_grad", 8),
    "softplus": (functional("softplus", 2, 3), ROWS, "softplus_grad", 7),
    "softmax": (functional("softmax", -1), ROWS, "softmax_grad", 2),
    "softmax_inner": (functional("softmax", 1), [(2, 3, 4, 5)], "softmax_grad", 7),
    "log_softmax": (functional("log_softmax", 0), [(7,)], "log_softmax_grad", 2),
    "layer_norm": (normalization("layer_norm", (3, 4)), [(70, 3, 4), (3, 4), (3, 4)], "layer_norm_grad", 7),
    "layer_norm_whole": (normalization("layer_norm", (6,)), [(6,), (6,)], "layer_norm_grad", 7),
    "layer_norm_plain": (normalization("layer_norm", (6,)), ROWS, "layer_norm_grad", 2),
    "rms_norm": (lambda T, x, w: T.rms_norm(x, (6,), w, 2.0**-16), [(2, 3, 6), (6,)], "rms_norm_grad", 5),
    "group_norm": (normalization("group_norm", 2), [(3, 6, 5, 2), (6,), (6,)], "group_norm_grad", 4),
    "group_norm_weight": (normalization("group_norm", 2), [(3, 6), (6,)], "group_norm_grad", 5),
    "instance_norm": (functional("instance_norm"), [(3, 2, 7)], "group_norm_grad", 2),
    "batch_norm": (batch_norm, [(3, 6, 5, 2), (6,), (6,)], "normalization_grad", 5),
    "batch_norm_plain": (batch_norm, [(9, 6)], "normalization_grad", 10),
    "normalize": (functional("normalize", dim=-1), [(2, 3, 6)], "rms_norm_grad", 8),
    "normalize_short": (functional("normalize", eps=5.0), [(9, 6)], "rms_norm_grad", 8),
    "norm": (lambda T, x: x.norm(dim=(0, 2)), [(2, 3, 6)], "reciprocal_no_nan", 6),
    "pairwise_distance": (functional("pairwise_distance"), ROWS * 2, "reciprocal_no_nan", 9),
    "cdist": (lambda T, a, b: T.cdist(a.float(), b.float()), [(2, 30, 4), (5, 4)], "reciprocal_no_nan", 25),
    "logsumexp": (lambda T, x: x.logsumexp((0, 2)), [(2, 3, 6)], "reduce_max", 10),
    "cross_entropy": (
        lambda T, x: T.nn.functional.cross_entropy(x, beside(T, LABELS[:, 0, 0], x)), [(4, 5)], "nll_grad", 9,
    ),
    "cross_entropy_all": (
        lambda T, x: T.nn.functional.cross_entropy(
            x, beside(T, LABELS, x), beside(T, np.arange(5.0), x), ignore_index=2, label_smoothing=0.1
        ),
        [(4, 5, 3, 2)], "nll_grad", 40,
    ),
    "nll_loss_single": (
        lambda T, x: T.nn.functional.nll_loss(x, beside(T, np.array(3), x), reduction="none"), [(5,)], "nll_grad", 2,
    ),
    "topk": (lambda T, x: x.topk(2, 0).values, [(5, 3)], "top_k", 14),
    "topk_smallest": (lambda T, x: x.topk(3, largest=False).values, ROWS, "top_k", 14),
    "lstm_cell": (*cell("LSTMCell"), "fused_lstm_cell_grad", 24),
    "gru_cell": (*cell("GRUCell"), "fused_gru_cell_grad", 22),
    "attention": (*attention(), "softmax_grad", 12),
    "attention_causal": (*attention(is_causal=True, scale=0.3), "tril", 13),
    "attention_masked": (*attention(SEEN), "softmax_grad", 25),
    "attention_shifted": (*attention(np.where(SEEN, 0.5, -np.inf)), "softmax_grad", 25),
}  # fmt: skip
TOLERANCES = {"float64": 1e-6, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


def drawn(shapes):
    """Values that every dtype holds, and that differ as far as they can."""
    random = np.random.RandomState(1)

    def values(count):
        kinds = min(count, 251)
        return (random.permutation(count) % kinds - kinds // 2) * 2.0 ** (3 - kinds.bit_length()) + 2**-5

    return [values(int(np.prod(shape))).reshape(shape) for shape in shapes]


def placed(T, array, device, dtype, layout):
    tensor = T.tensor(array, device=device).to(getattr(T, dtype))
    if layout == "shifted":  # by one element, so that no pack is aligned
        tensor = T.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(array.shape)
    elif layout == "reversed":
        order = list(range(array.ndim))[::-1]
        tensor = tensor.permute(order).contiguous().permute(order)
    return tensor.detach().requires_grad_()


def tracked(result):
    return [x for x in (result if isinstance(result, tuple) else [result]) if x.requires_grad]


def outcome(T, device, dtype, name, layout="contiguous", order=1):
    function, shapes, _, _ = CASES[name]
    inputs = [placed(T, array, device, dtype, layout) for array in drawn(shapes)]
    result = function(T, *inputs)
    found, outputs = list(result) if isinstance(result, tuple) else [result], tracked(result)
    for level in range(order):
        seeds = [placed(T, a / 4, device, dtype, layout).detach() for a in drawn([x.shape for x in outputs])]
        seeds = [seed.to(x.dtype) for seed, x in zip(seeds, outputs)]
        gradients = T.autograd.grad(outputs, inputs, seeds, create_graph=level + 1 < order, materialize_grads=True)
        found += gradients
        outputs = [g * (x + 1) for g, x in zip(gradients, inputs)]
    return [np.array(x.tolist()) for x in found]


def assert_alike(got, want, tolerance):
    for ours, theirs in zip(got, want, strict=True):
        finite = np.abs(theirs[np.isfinite(theirs)])
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * finite.max(initial=0.1))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, dtype):
    import flowshim

    want = outcome(torch, "cpu", "float64", name)
    for layout in ("contiguous", "shifted", "reversed"):
        assert_alike(outcome(flowshim, "cuda", dtype, name, layout), want, TOLERANCES[dtype])


@pytest.mark.parametrize("name", CASES)
def test_second_derivatives(name):
    """Against the composed op, since PyTorch lacks some of them."""
    import flowshim

    got, want = (outcome(flowshim, device, "float32", name, order=2) for device in ("cuda", "cpu"))
    assert_alike(got, want, 1e-4)


@pytest.mark.parametrize("name", CASES)
def test_launches(name):
    import flowshim

    function, shapes, kernel, most = CASES[name]
    inputs = [placed(flowshim, array, "cuda", "float32", "contiguous") for array in drawn(shapes)]
    seeds = [flowshim.ones_like(x) for x in tracked(function(flowshim, *inputs))]
    with counted() as counts:
        flowshim.autograd.grad(tracked(function(flowshim, *inputs)), inputs, seeds)
    assert counts[f"op {kernel}"] and not counts["device_to_host"]
    assert launches(counts) - counts["op identity"] <= most, counts


EXTREMES = np.array(
    [[0, 0, 0], [1, np.nan, 2], [1, np.inf, 2], [-np.inf] * 3, [-1e-6, -30, 95], [1e-15, 0, 0]], "float32"
)


@pytest.mark.parametrize(
    "name", "relu sigmoid gelu silu leaky_relu hardtanh elu celu selu softplus mish softmax normalize".split()
)
def test_extreme_values_of_functions(name):
    import flowshim

    def found(T, device):
        x = T.tensor(EXTREMES[[0, 1, 4, 5]], device=device, requires_grad=True)
        y = getattr(T.nn.functional, name)(x, **{"dim": 1} if name in ("softmax", "normalize") else {})
        return np.array(y.tolist()), np.array(T.autograd.grad(y[:, 0].sum(), x)[0][[0, 2, 3]].tolist())

    for got, want in zip(found(flowshim, "cuda"), found(torch, "cpu")):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(
    "code",
    ["x.logsumexp(1)", "x.norm(dim=1)", "x.topk(2).values", "x.topk(3, largest=False).values",
     "T.nn.functional.normalize(x)", "T.nn.utils.get_total_norm(x[:2])", "T.nn.utils.get_total_norm(x[:2], 'inf')"],
)  # fmt: skip
def test_extreme_values_of_reductions(code):
    import flowshim

    got, want = (
        eval(code, {"T": T, "x": T.tensor(EXTREMES, device=device, requires_grad=True)}).tolist()
        for T, device in ((flowshim, "cuda"), (torch, "cpu"))
    )
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_dropout_has_one_mask_for_all_passes(dtype):
    import flowshim as T
    from flowshim.utils.checkpoint import checkpoint

    def drop(x):
        return T.nn.functional.dropout(x, 0.75)

    x = T.full((4001,), 2.0, device="cuda", dtype=getattr(T, dtype), requires_grad=True)
    drop(x)
    T.manual_seed(0)
    with counted() as counts:
        y = drop(x)
    assert launches(counts) == 1 and set(y.tolist()) == {0, 8} and 900 < (y != 0).sum().item() < 1100
    (first,) = T.autograd.grad(y, x, x, create_graph=True)
    assert T.equal(first, y) and T.equal(T.autograd.grad(first, x, x)[0], y)
    assert not T.equal(drop(x), y)
    for reentrant in (False, True):
        T.manual_seed(0)
        x.grad = None
        checkpoint(drop, x, use_reentrant=reentrant).backward(x.detach())
        assert T.equal(x.grad, y)


def test_a_write_to_what_a_kernel_saved_raises():
    import flowshim as T

    x = T.randn(3, 4, device="cuda", requires_grad=True) * 1
    y = T.nn.functional.layer_norm(x, (4,))
    x.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_kernel_that_finds_no_memory_raises():
    code = """
        import flowshim as T
        x = T.ones(30_000_000, device="cuda")
        try:
            T.nn.functional.gelu(x)
        except T.OutOfMemoryError:
            print(T.nn.functional.relu(x[:8]).sum().item())
    """
    assert run(code, SIMULATED_CUDA_MEMORY_MIB=200).stdout == "8.0\n"
