"""torch.ops.torchvision and torch.ops.image, against torchvision's compiled ones."""

import io

import numpy as np
import pytest
from PIL import Image

from compat_tests.oracle import randn

SHAPE = (2, 12, 9, 11)


@pytest.fixture(scope="module", autouse=True)
def libraries():
    import torchvision  # noqa: F401

    import flowshim

    for name in ("_C_stable", "image_stable"):
        flowshim.ops.load_library(f"torchvision/{name}.so")


def boxes(count, seed=0, dtype="float32"):
    """Some reach outside the image, and some are smaller than a pixel."""
    random = np.random.default_rng(seed)
    corners = random.uniform(-4, 18, (count, 2))
    return np.hstack([corners, corners + random.uniform(0.3, 4, (count, 2)) ** 2]).astype(dtype)


def regions(count, dtype="float32"):
    return np.hstack([np.arange(count)[:, None] % 2, boxes(count)]).astype(dtype)


@pytest.mark.parametrize("count", [0, 1, 300])
def test_nms(same_as_torch, count):
    scores = randn(count).round(1)  # with ties
    same_as_torch(lambda torch, *args: torch.ops.torchvision.nms(*args, 0.3), boxes(count), scores)


@pytest.mark.parametrize(
    ("ratio", "aligned", "count", "dtype"),
    [(2, False, 20, "float32"), (-1, True, 20, "float32"), (0, False, 5, "float64"), (2, True, 0, "float32")],
)
def test_roi_align(same_as_torch, ratio, aligned, count, dtype):
    def both_ways(torch, x, rois):
        y = torch.ops.torchvision.roi_align(x, rois, 0.5, 2, 3, ratio, aligned)
        return y, torch.ops.torchvision._roi_align_backward(y, rois, 0.5, 2, 3, *SHAPE, ratio, aligned)

    same_as_torch(both_ways, randn(*SHAPE, dtype=dtype), regions(count, dtype))


@pytest.mark.parametrize(
    ("name", "settings"), [("roi_pool", ()), ("ps_roi_pool", ()), ("ps_roi_align", (2,)), ("ps_roi_align", (-1,))]
)
def test_other_pools(same_as_torch, name, settings):
    def both_ways(torch, x, rois):
        y, places = getattr(torch.ops.torchvision, name)(x, rois, 0.5, 2, 3, *settings)
        backward = getattr(torch.ops.torchvision, f"_{name}_backward")
        return y, places, backward(y + 1, rois, places, 0.5, 2, 3, *settings, *SHAPE)

    same_as_torch(both_ways, randn(*SHAPE), regions(30))


def test_a_region_of_an_image_that_is_not_there_is_an_error():
    import flowshim

    with pytest.raises(RuntimeError, match="names image 1"):
        flowshim.ops.torchvision.roi_align(flowshim.ones(1, 1, 4, 4), flowshim.tensor(regions(2)), 1.0, 2, 2, 2, False)


@pytest.mark.parametrize("use_mask", [False, True])
@pytest.mark.parametrize("spread", [0, 2])
def test_deform_conv2d(same_as_torch, use_mask, spread):
    def both_ways(torch, *tensors):
        settings = 2, 1, 1, 0, 1, 2, 2, 2, use_mask
        y = torch.ops.torchvision.deform_conv2d(*tensors, *settings)
        return y, torch.ops.torchvision._deform_conv2d_backward(y, *tensors, *settings)

    shapes = (2, 4, 5, 6), (6, 2, 3, 2), (2, 24, 3, 4), (2, 12, 3, 4), (6,)
    arrays = [randn(*shape, seed=i, dtype="float64") for i, shape in enumerate(shapes)]
    arrays[2] *= spread
    same_as_torch(both_ways, *arrays)


def test_box_iou_rotated(same_as_torch):
    rotated = np.random.default_rng(0).uniform([0, 0, 1, 1, -180], [6, 6, 8, 8, 180], (20, 5)).astype("float32")
    rotated[:4, 4] = 0, 90, 0, 45
    same_as_torch(lambda torch, a: torch.ops.torchvision.box_iou_rotated(a, a[:9]), rotated)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("kind", "stored", "modes"),
    [
        ("PNG", "RGB", range(5)), ("PNG", "RGBA", range(5)), ("PNG", "L", range(5)), ("PNG", "P", (0, 3)),
        ("PNG", "1", (0,)), ("JPEG", "RGB", (0, 1, 3)), ("JPEG", "L", (0, 1, 3)), ("GIF", "P", (0,)),
        ("WEBP", "RGB", (0, 3, 4)),
    ],
)  # fmt: skip
def test_decoding(same_as_torch, kind, stored, modes):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (17, 20, 4), np.uint8)).convert(stored).save(file, kind)
    data = np.frombuffer(file.getvalue(), np.uint8).copy()
    same_as_torch(lambda torch, data: [torch.ops.image.decode_image(data, mode) for mode in modes], data)


@pytest.mark.cpu_only
def test_encoding(same_as_torch, tmp_path):
    def round_trips(torch, pixels):
        image = torch.ops.image
        image.write_file(str(tmp_path / "a.png"), image.encode_png(pixels, 6))
        return image.decode_png(image.read_file(str(tmp_path / "a.png")), 0), image.encode_jpeg(pixels, 75)

    same_as_torch(round_trips, np.random.default_rng(0).integers(0, 256, (3, 17, 20), np.uint8))
