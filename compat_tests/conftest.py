import functools
import gc

import pytest

from compat_tests import devices, modes, oracle, skips


def pytest_configure(config):
    config.addinivalue_line("markers", "every_mode: run in each of flowshim's modes, as compat_tests/modes.py explains")
    config.addinivalue_line("markers", "on_gpu: run in the worker that has simulated GPUs")
    config.addinivalue_line("markers", "cpu_only: left out by --device cuda")
    config.addinivalue_line("markers", "real_table: a test of the codemod that reads the real table of support")
    config.addinivalue_line("markers", "long: left out by `make test`, for time; `make test-long` runs it")
    config.pluginmanager.register(modes)
    config.pluginmanager.register(devices)
    if config.getoption("--strict-skips"):
        config.pluginmanager.register(skips)


def pytest_collection_finish():
    gc.freeze()  # or each collection, and each jit.trace, would walk through all the tests


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def same_as_torch(request):
    """same_as_torch(lambda torch, x: ..., array, grad=True) compares values, dtypes and gradients."""
    return functools.partial(oracle.compare, device=request.config.getoption("--device"))
