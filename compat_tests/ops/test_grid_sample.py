"""grid_sample's first and second derivatives."""

import pytest

from compat_tests.oracle import randn

SHAPES = {
    "2d": ((2, 2, 3, 4), (2, 3, 2, 2)),
    "thin": ((1, 2, 1, 3), (1, 2, 2, 2)),
    "3d": ((2, 2, 3, 2, 4), (2, 2, 1, 3, 3)),
}
KINDS = [(shape, mode) for shape in SHAPES for mode in ("bilinear", "nearest", "bicubic")][:-1]


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("shape, mode", KINDS)
def test_derivatives(same_as_torch, shape, mode, padding, aligned):
    def run(torch, image, grid):
        warped = torch.nn.functional.grid_sample(image, grid * 1.5, mode, padding, aligned)
        return warped, torch.autograd.grad(warped.sin().sum(), (image, grid), create_graph=True)

    same_as_torch(run, *(randn(*size, seed=i, dtype="float64") for i, size in enumerate(SHAPES[shape])), grad=True)
