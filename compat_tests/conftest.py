import pytest

from compat_tests.oracle import compare


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where flowshim's tensors live")


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def same_as_torch(device):
    """same_as_torch(lambda torch, x: ..., array, grad=True) compares values, dtypes and gradients."""

    def check(function, *inputs, **options):
        return compare(function, *inputs, device=device, **options)

    return check
