"""Tensors beyond what OneFlow's CUDA kernels can count. Most tests lower the limits, to stay small."""

import functools
from unittest.mock import patch

import numpy as np
import pytest

import flowshim
from compat_tests.oracle import compare, randn
from compat_tests.simulated_cuda import counted
from flowshim._core import limits
from flowshim._prims import ordering

pytestmark = pytest.mark.on_gpu
same = functools.partial(compare, device="cuda")


def counting_to(most):
    return patch.object(limits, "MOST_COUNTED", most)


@pytest.mark.long
def test_a_column_of_a_table_of_over_two_billion_elements():
    table = flowshim.empty(3, 2**30 + 8, dtype=flowshim.uint8, device="cuda")  # its memory is never touched
    column = table[:, 5]
    column.copy_(flowshim.tensor([7, 8, 9]))
    found = [
        column,
        column.cpu(),
        column.clone(),
        column.float(),
        column * 1,
        flowshim.empty_like(column).copy_(column),
    ]
    assert [each.tolist() for each in found] == [[7, 8, 9]] * len(found)
    assert column.sum().item() == 24


def test_a_view_of_over_16_dimensions():
    same(lambda torch, x: x.view(2, 3, *[1] * 14, 4).permute(*range(16, -1, -1)).contiguous().view(-1), randn(24))


def test_reductions_and_copies_work_in_parts():
    def program(torch, x):
        written = x.new_zeros(7, 6, 9)
        written[:, :, 1::2][:, :, :4] = x.detach()[:, :, :4]
        reduced = [x.sum(), x.sum((0, 2)), x.mean(1, True), x.amax(0), x.amin((1, 2)), (x > 2).any(), (x > -2).all(2)]
        return reduced, x.permute(2, 0, 1).contiguous(), x[:, 1].exp(), written, x[0] @ x.view(42, 5).t()

    with counting_to(50), counted() as counts:
        same(program, randn(7, 6, 5), grad=True)
    assert counts["op concat"]


def test_random_values_are_drawn_in_parts():
    with counting_to(100), counted() as counts:
        values = [flowshim.rand(30, 11, device="cuda"), flowshim.randn(330, device="cuda")]
        order = flowshim.randperm(40, device="cuda")
    assert (counts["op normal"], counts["op randperm"]) == (7, 0)
    assert all(len(np.unique(x.cpu().numpy())) == 330 and x.abs().max() < 6 for x in values)
    assert sorted(order.tolist()) == list(range(40)) != order.tolist()


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("shape", [(13, 10), (301,), (2, 2, 77)])
def test_a_sort_works_in_parts(shape, descending):
    values = randn(*shape).round(1)
    values.flat[::17] = np.nan

    def program(torch, x):
        return [y.sort(descending=descending, stable=True) for y in (x, x.double(), x.nan_to_num().long())]

    with patch.object(ordering, "MOST_BUFFER_BYTES", 16 * 30), counted() as counts:
        same(program, values)
    assert counts["op arg_sort"] > 9


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("cumsum", "x.cumsum(0)"),
        ("flip", "x.flip(0)"),
        ("nonzero", "x.nonzero()"),
        ("searchsorted", "torch.bucketize(x, x[0, 0, 0])"),
        ("clamp", "x.long().clamp(0, 1)"),
        ("convolution", "torch.conv2d(x, x[:1, :, :1, :1])"),
        ("max_pool", "torch.max_pool2d(x, 2)"),
        ("matrix product", "x.view(2, 1, -1) @ x.view(2, -1, 1)"),
    ],
)
def test_other_kernels_are_refused_by_name(name, call):
    x = flowshim.ones(2, 3, 6, 6, device="cuda")
    with counting_to(100), pytest.raises(NotImplementedError, match=f"{name}.* elements on a GPU"):
        eval(call, {"torch": flowshim, "x": x})
