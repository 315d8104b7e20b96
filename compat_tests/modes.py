"""A test marked `every_mode` gets an id for each of flowshim's modes, and its body runs in that mode's worker.

Its fixtures are set up in pytest's process, so their values must pickle, as its parameters must. The default mode has a
worker too: in pytest's process, an earlier test's nn.Graph may have changed how ops run.

With `--device cuda` only the default mode runs, since the others differ in what the CPU does.

A test marked `on_gpu` has one id, and its body runs in the same way in the worker that has simulated GPUs.
"""

import importlib
import inspect

import pytest

from compat_tests import devices
from compat_tests.workers import CUDA, HERE, MODES, Worker

_workers = {mode: Worker(mode) for mode in (*MODES, CUDA)}


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("every_mode"):
        if "mode" not in metafunc.fixturenames:
            metafunc.fixturenames.append("mode")
        usual = ["default"] if metafunc.config.getoption("--device") == "cuda" else MODES
        metafunc.parametrize("mode", list(dict.fromkeys(metafunc.config.getoption("--mode") or usual)))


def _run_test(module, name, arguments, device):
    """Returns the reason, if the test skips."""
    try:
        test = getattr(importlib.import_module(module), name)
        with devices.by_default(device):
            test(**arguments)
    except pytest.skip.Exception as skip:
        return str(skip)
    except pytest.fail.Exception as failure:
        raise AssertionError(str(failure)) from failure
    return None


def _mode_of(test):
    if test.get_closest_marker("every_mode"):
        return test.callspec.params["mode"]
    return CUDA if test.get_closest_marker("on_gpu") and test.config.getoption("--mode") != [HERE] else HERE


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if (mode := _mode_of(pyfuncitem)) == HERE:
        return None
    values = pyfuncitem.funcargs
    arguments = {name: values[name] for name in inspect.signature(pyfuncitem.obj).parameters if name in values}
    test = pyfuncitem.module.__name__, pyfuncitem.originalname
    skipped = _workers[mode].call(_run_test, *test, arguments, devices.default_of(pyfuncitem))
    if skipped is not None:
        pytest.skip(skipped)
    return True


def pytest_unconfigure():
    for worker in _workers.values():
        worker.close()
