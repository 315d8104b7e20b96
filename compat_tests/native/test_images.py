"""Convolution, pooling, resizing and normalization, at sizes that reach each way of computing them."""

import numpy as np
import pytest

from compat_tests.oracle import compare, randn

DTYPES = {"float32": {"atol": 1e-4}, "float64": {"rtol": 1e-10, "atol": 1e-11}}
# input, weight, settings
CONVOLUTIONS = [
    ((2, 32, 20, 19), (64, 32, 3, 3), {"padding": 1}),
    ((1, 24, 70, 66), (48, 24, 3, 3), {"padding": (2, 0), "dilation": (2, 1)}),
    ((19, 40, 5, 6), (96, 40, 3, 2), {"stride": 2, "padding": 1}),
    ((30, 16, 13, 13), (130, 16, 1, 1), {}),
    ((3, 16, 20, 20), (40, 16, 1, 1), {}),
    ((2, 16, 9, 9), (40, 16, 1, 1), {"stride": 2, "padding": 1}),
    ((2, 40, 7, 131), (96, 40, 3, 3), {"stride": 2, "padding": 1}),
    ((2, 1, 900), (40, 1, 10), {"stride": 5}),
    ((2, 3, 40, 40), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((2, 64, 12, 12), (128, 32, 3, 3), {"groups": 2, "padding": "same"}),
    ((2, 20, 17, 17), (20, 1, 5, 5), {"groups": 20, "padding": 2}),
    ((3, 37, 9, 12), (37, 1, 3, 4), {"groups": 37, "stride": (2, 3), "padding": 1, "dilation": (2, 1)}),
    ((2, 9, 5, 6, 7), (9, 1, 3, 3, 3), {"groups": 9, "padding": (0, 1, 2)}),
    ((3, 40, 300), (72, 40, 5), {"padding": 4, "dilation": 2}),
    ((2, 12, 6, 9, 10), (64, 12, 3, 3, 3), {"padding": 1, "stride": (1, 2, 1)}),
]


def F(torch):
    return torch.nn.functional


def small(shape, dtype="float32"):
    return (np.random.default_rng(1).standard_normal(shape) / np.prod(shape[1:]) ** 0.5).astype(dtype)


def near(dtype, images):
    """A weight's gradient is a sum over all pixels."""
    tolerance = DTYPES[dtype]
    return {**tolerance, "atol": tolerance["atol"] * max(1, np.prod(images) // images[1] / 200)}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("images, weight, settings", CONVOLUTIONS, ids=str)
def test_convolutions(natively, images, weight, settings, dtype):
    def run(torch, *operands):
        return getattr(F(torch), f"conv{len(weight) - 2}d")(*operands, **settings)

    operands = randn(*images).astype(dtype), small(weight, dtype), small(weight[:1], dtype)
    natively(run, *operands, grad=True, **near(dtype, images))


@pytest.mark.parametrize("images, weight, settings", [case for case in CONVOLUTIONS if len(case[0]) > 3], ids=str)
def test_convolutions_with_their_channels_last(plugin, images, weight, settings):
    def run(torch, x, *operands):
        last = torch.channels_last if len(images) == 4 else torch.channels_last_3d
        y = getattr(F(torch), f"conv{len(weight) - 2}d")(x.contiguous(memory_format=last), *operands, **settings)
        return y, y.is_contiguous(memory_format=last)

    compare(run, randn(*images), small(weight), small(weight[:1]), grad=True, **near("float32", images))


@pytest.mark.parametrize("images, weight, settings", CONVOLUTIONS[:4], ids=str)
def test_convolutions_in_bfloat16_round_once(natively, images, weight, settings):
    def run(torch, x, weight):
        x, weight = x.bfloat16(), weight.bfloat16()
        if torch.__name__ == "torch":
            return F(torch).conv2d(x.float(), weight.float(), **settings).bfloat16().float()
        return F(torch).conv2d(x, weight, **settings).float()

    natively(run, randn(*images), small(weight), grad=True, rtol=2**-7, atol=1e-3)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "images, weight, settings",
    [
        ((2, 32, 24, 24), (32, 3, 4, 4), {"stride": 2, "padding": 1}),
        ((5, 96, 4, 5), (96, 40, 3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        ((2, 8, 30), (8, 9, 3), {"groups": 2, "dilation": 2}),
        ((1, 10, 4, 5, 6), (10, 12, 2, 2, 2), {"stride": 3, "output_padding": (0, 1, 2)}),
    ],
    ids=str,
)
def test_transposed_convolutions(natively, images, weight, settings, dtype):
    def run(torch, *operands):
        return getattr(F(torch), f"conv_transpose{len(weight) - 2}d")(*operands, **settings)

    bias = small((weight[1] * settings.get("groups", 1),), dtype)
    natively(run, randn(*images).astype(dtype), small(weight, dtype), bias, grad=True, **near(dtype, images))


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_a_gradient_penalty_and_its_own_gradient(plugin, name):
    def run(torch, *operands):
        y = getattr(F(torch), name)(*operands, stride=2, padding=1)
        slopes = torch.autograd.grad(y.tanh().sum(), operands, create_graph=True)
        return torch.autograd.grad(sum(x.square().sum() for x in slopes), operands, create_graph=True)

    operands = randn(2, 4, 7, 6).astype("float64"), small((4, 4, 3, 3), "float64"), small((4,), "float64")
    compare(run, *operands, grad=True, rtol=1e-9, atol=1e-9)


CALLS = [
    "fold(F.unfold(x, (3, 2), padding=1, stride=(1, 2)), (21, 37), (3, 2), padding=1, stride=(1, 2))",
    "avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False)",
    "avg_pool2d(x, (2, 5), divisor_override=-3)",
    "avg_pool1d(x[0], 4, 3, 2)",
    "avg_pool3d(x, 3, 2, 1, ceil_mode=True)",
    "adaptive_avg_pool2d(x, (8, 50))",
    "adaptive_avg_pool3d(x, 4)",
    "max_pool1d(x[0], 3, 2, 1, return_indices=True)",
    "max_pool2d(x, 3, 2, 1, dilation=2, return_indices=True)",
    "max_pool3d(x, 2, (1, 2, 3), ceil_mode=True, return_indices=True)",
    "adaptive_max_pool2d(x, (4, 5), True)",
    "interpolate(x, scale_factor=2)",
    "interpolate(x, scale_factor=(0.7, 1.3), mode='nearest-exact')",
    "interpolate(x, (50, 11), mode='bilinear')",
    "interpolate(x, scale_factor=1.7, mode='bilinear', align_corners=True)",
    "interpolate(x, scale_factor=0.6, mode='bicubic', recompute_scale_factor=True)",
    "interpolate(x, (9, 60), mode='bilinear', antialias=True)",
    "interpolate(x, (30, 8), mode='bicubic', antialias=True)",
    "interpolate(x[0], 90, mode='linear')",
    "interpolate(x[None], (5, 9, 40), mode='trilinear')",
    "interpolate(x, (6, 7), mode='area')",
    "group_norm(x, 2, x[0, :, 0, 0], x[1, :, 0, 0])",
    "instance_norm(x, weight=x[0, :, 0, 0])",
    "rms_norm(x, (21, 37), x[0, 0])",
    "layer_norm(x, (37,), x[0, 0, 0], x[1, 0, 0])",
    "batch_norm(x[..., :2, :2], None, None, x[0, :, 0, 0], x[1, :, 0, 0], True)",
    "batch_norm(x, x.detach()[0, :, 0, 0].clone(), x.detach()[0, :, 0, 1].exp(), x[1, :, 0, 0])",
    "grid_sample(x, x[:, :, :20, :2] * 0.7, align_corners=False)",
    "grid_sample(x, x[:, :, :20, :2], padding_mode='reflection', align_corners=False)",
    "grid_sample(x, x[:, :, :20, :2], padding_mode='border', align_corners=True)",
    "grid_sample(x[None], x[None, :, :, :7, :3], padding_mode='reflection', align_corners=True)",
    "prelu(x, x[0, :, 0, 0])",
    "glu(x, 1)",
]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("call", CALLS)
def test_layers(natively, call, dtype):
    def run(torch, x):
        return eval(f"F.{call}", {"F": F(torch), "x": x})

    natively(run, randn(3, 6, 21, 37).astype(dtype), grad=True, **DTYPES[dtype])


@pytest.mark.parametrize("call", [call for call in CALLS if "x[0]," not in call and "3d" not in call])
def test_layers_with_their_channels_last(plugin, call):
    def run(torch, x):
        y = eval(f"F.{call}", {"F": F(torch), "x": x.contiguous(memory_format=torch.channels_last)})
        return y, (y[0] if isinstance(y, tuple) else y).stride()[1:]

    compare(run, randn(3, 6, 21, 37), grad=True, atol=1e-4)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "silu"])
def test_third_derivatives_of_smooth_activations(plugin, name):
    def run(torch, x):
        found = [getattr(F(torch), name)(x)]
        for _ in range(2):
            found += torch.autograd.grad(found[-1].square().sum(), x, create_graph=True)
        return found

    compare(run, randn(37).astype("float64"), grad=True, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("shape", [(1, 1, 9), (1, 2, 3, 9), (1, 4, 130, 9), (1, 4, 3, 3, 9)], ids=str)
@pytest.mark.parametrize("factor", [1.02, 2.02])
@pytest.mark.parametrize("moved", [False, True])
def test_nearest_with_a_factor_that_the_sizes_round_away(shape, factor, moved):
    def run(torch, x):
        x = x.movedim(1, -1).contiguous().movedim(-1, 1) if moved else x
        return F(torch).interpolate(x, scale_factor=factor)

    compare(run, randn(*shape))


def test_smoothing_skips_a_dimension_that_keeps_its_size():
    def run(torch, x):
        return F(torch).interpolate(x, scale_factor=(1.02, 2), mode="bicubic", antialias=True)

    compare(run, randn(1, 2, 9, 7))


@pytest.mark.parametrize("name", ["channels_last", "contiguous_format", "preserve_format"])
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 1), (1, 3, 4, 1)])
def test_casts_and_copies_in_a_memory_format(name, shape):
    def run(torch):
        wanted, x = getattr(torch, name), torch.tensor(randn(*shape))
        found = []
        for given in (x, x.contiguous(memory_format=torch.channels_last), x.transpose(0, 3), x[..., ::2]):
            copies = [given.to(memory_format=wanted), given.to(x, False, True, memory_format=wanted)]
            copies += [method(memory_format=wanted) for method in (given.clone, given.float, given.double, given.long)]
            found += [(copy, copy.stride(), copy is given) for copy in copies]
        return found

    compare(run)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligns", [False, True])
def test_nearest_sampling_rounds_halves_as_pytorch_does(padding, aligns):
    def run(torch):
        images = torch.tensor(randn(1, 2, 4, 8)).requires_grad_()
        steps = torch.arange(-24, 25) / 16
        grid = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1)[None].requires_grad_()
        y = F(torch).grid_sample(images, grid, "nearest", padding, aligns)
        return y, torch.autograd.grad(y.square().sum(), (images, grid))

    compare(run, atol=1e-4)
