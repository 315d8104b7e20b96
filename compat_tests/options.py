"""The suite's options. pyproject.toml loads this first, as a conftest.py is read too late for `--device cuda`."""

import pytest

from compat_tests.devices import NO_GPU, has_gpu
from compat_tests.workers import HERE, MODES


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where flowshim's tensors live")
    parser.addoption(
        "--mode",
        action="append",
        choices=[*MODES, HERE],
        help=f"run the tests marked every_mode in this mode only; `{HERE}` is pytest's own process",
    )
    parser.addoption("--variants", type=lambda names: names.split(","), help="of the databases, run only these: a,b")
    parser.addoption("--all-samples", action="store_true", help="spare none of the operators' samples")
    parser.addoption("--strict-skips", action="store_true", help="fail a skip that compat_tests/skips.py does not list")


def pytest_configure(config):
    if config.getoption("--device") == "cuda" and not has_gpu():
        raise pytest.UsageError(f"--device cuda {NO_GPU}")
