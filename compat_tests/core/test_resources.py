"""The memory that a process holds, and what happens when there is no more."""

import contextlib
import resource

import pytest

import flowshim as torch
from flowshim.nn import functional as F

pytestmark = [pytest.mark.every_mode, pytest.mark.cpu_only]
RESIDENT, DATA = 1, 5  # in /proc/self/statm


def megabytes(field=RESIDENT):
    with open("/proc/self/statm") as file:
        return int(file.read().split()[field]) * resource.getpagesize() >> 20


LARGE = {
    "filled": lambda count: torch.ones(count),
    "computed": lambda count: torch.ones(1).expand(count) * 2,
    "held by a view": lambda count: torch.ones(count)[:1],
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_large_block_goes_back_at_once(kind):
    before = megabytes()
    tensor = LARGE[kind](100 << 20)
    tensor[0].item()
    held = megabytes()
    del tensor
    assert held > before + 200 and megabytes() < held - 390


def test_views_of_one_shape_leave_nothing():
    x = torch.zeros(4, 4, requires_grad=True) * 1

    def look(count):
        for _ in range(count):
            x[1].t(), x.detach()

    look(100)
    before = megabytes()
    look(8000)
    assert megabytes() - before < 2


@pytest.fixture
def needs_the_plugin(request, mode):
    if mode == "native0":
        request.applymarker(pytest.mark.xfail(reason="OneFlow keeps each layout", raises=AssertionError, strict=True))


def test_new_shapes_leave_nothing(needs_the_plugin):
    x = torch.zeros(200, 200)
    before = megabytes()
    for rows in range(1, 200):
        for columns in range(1, 200):
            x[:rows, :columns]
    assert megabytes() - before < 10


@contextlib.contextmanager
def little_memory():
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, ((megabytes(DATA) + 500) << 20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


TOO_LARGE = {
    "ones": lambda x: torch.ones(10**9),
    "broadcast": lambda x: x.view(-1, 1) - x.long().view(-1),
    "cat": lambda x: torch.cat([x] * 1000),
    "contiguous": lambda x: x.expand(1000, -1, -1).contiguous(),
    "interpolate": lambda x: F.interpolate(x[None, None], scale_factor=30),
    "conv_transpose2d": lambda x: F.conv_transpose2d(x[None, None], torch.ones(1, 1000, 1, 1)),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_running_out_of_memory_raises(name):
    x = torch.ones(1000, 1000)
    with little_memory(), pytest.raises(RuntimeError, match="allocate|memory|needs"):
        TOO_LARGE[name](x).flatten()[0].item()
    assert (x + 1).sum().item() == 2e6
