"""With `--device cuda`, the GPU is flowshim's default device in each test. PyTorch, the oracle, stays on the CPU."""

import contextlib
import importlib
import inspect
from pathlib import Path
from unittest import mock

import pytest

# These test the CPU's own code, files or other processes. So does a test marked `cpu_only`.
_CPU_ONLY = "migrate native released distributed fuzz test_harness.py test_multiprocessing.py test_package.py".split()
_CPU_ONLY += [
    "test_redirect.py",
    "test_score.py",
    "test_stubs.py",
    "test_standins.py",
    "test_identity.py",
    "test_hub.py",
]
NO_GPU = "found no GPU that OneFlow can use. For simulated ones, start it with compat_tests/simulated_cuda/simulate"


def has_gpu():
    return importlib.import_module("flowshim").cuda.is_available()


def default_of(test):
    """A test that is marked `on_gpu` or asks for `device` names its devices itself, and so needs ops to follow them."""
    is_explicit = test.get_closest_marker("on_gpu") or "device" in inspect.signature(test.obj).parameters
    return "cpu" if is_explicit else test.config.getoption("--device")


@contextlib.contextmanager
def drawing_as_the_cpu(device):
    """A GPU's random values then come from the CPU's stream, as the oracle's do. Its own are tested in gpu/."""
    if device == "cpu":
        yield
        return
    from flowshim import default_generator
    from flowshim._backend import engine
    from flowshim._ops.dropouts import dropped

    with (
        mock.patch("flowshim._ops.sampling._by_oneflow", lambda place: engine.is_tracing()),
        mock.patch("flowshim._core.generator._chosen", lambda generator, place: generator or default_generator),
        mock.patch.object(dropped._declaration, "run", dropped._declaration.composed),
    ):
        yield


@contextlib.contextmanager
def by_default(device):
    place = contextlib.nullcontext() if device == "cpu" else importlib.import_module("flowshim").device(device)
    with place, drawing_as_the_cpu(device):
        yield


def _is_cpu_only(test):
    places = (Path(__file__).with_name(name) for name in _CPU_ONLY)
    return test.get_closest_marker("cpu_only") or any(map(test.path.is_relative_to, places))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--device") == "cuda":
        config.hook.pytest_deselected(items=list(filter(_is_cpu_only, items)))
        items[:] = [item for item in items if not _is_cpu_only(item)]


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    with by_default(default_of(pyfuncitem)):
        return (yield)
