import functools

import pytest

from compat_tests import modes, skips
from compat_tests.oracle import compare
from compat_tests.workers import CUDA, MODES


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where flowshim's tensors live")
    parser.addoption(
        "--mode",
        action="append",
        choices=[*MODES, CUDA, modes.HERE],
        help=f"run the tests marked every_mode in this mode only; `{modes.HERE}` is pytest's own process",
    )
    parser.addoption("--strict-skips", action="store_true", help="fail a skip that compat_tests/skips.py does not list")


def pytest_configure(config):
    config.addinivalue_line("markers", "every_mode: run in each of flowshim's modes, as compat_tests/modes.py explains")
    config.addinivalue_line("markers", "on_gpu: run in the worker that has simulated GPUs")
    config.pluginmanager.register(modes)
    if config.getoption("--strict-skips"):
        config.pluginmanager.register(skips)


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def same_as_torch(device):
    """same_as_torch(lambda torch, x: ..., array, grad=True) compares values, dtypes and gradients."""
    return functools.partial(compare, device=device)
