import pytest

from compat_tests.migrate.helpers import flowmigrate
from flowmigrate import doctor


def test_left_over_ranks_are_named_and_do_not_hang_it(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}.items():
        monkeypatch.setenv(name, value)
    result = flowmigrate("doctor")
    assert result.exit_code == 1 and "unset WORLD_SIZE RANK MASTER_ADDR MASTER_PORT" in result.output
    assert "ok    op on cpu" in result.output and "kernels" in result.output


@pytest.mark.parametrize(
    "code, fix",
    [
        ("import time; time.sleep(60)", "--timeout"),
        ("raise ImportError('libcudnn.so.8: cannot open shared object file')", "nvidia-cudnn-cu11"),
        ("import ctypes; ctypes.CDLL('libabsent.so.1')", "package that has libabsent"),
        ("import os; os.kill(os.getpid(), 4)", "CPU lacks"),
    ],
)
def test_a_child_that_fails_gets_its_fix(monkeypatch, code, fix):
    monkeypatch.setattr(doctor, "_TINY_OP", code)
    [check] = doctor.check_device("cpu", timeout=1 if "sleep" in code else 60)
    assert check.verdict == "FAIL" and fix in check.fix


@pytest.mark.parametrize("capability, verdict", [((5, 2), "FAIL"), ((7, 0), "ok"), ((8, 9), "ok"), ((9, 0), "FAIL")])
def test_architecture(capability, verdict):
    assert doctor.check_architecture(0, "a GPU", *capability).verdict == verdict


@pytest.mark.parametrize(
    "version, status, verdict", [(12040, 0, "ok"), (10020, 0, "FAIL"), (12040, 100, "note"), (12040, 803, "FAIL")]
)
def test_driver(version, status, verdict):
    assert doctor.check_driver({"version": version, "status": status, "gpus": [["a GPU", 8, 0]]}).verdict == verdict


def test_python_and_packages(monkeypatch):
    assert "3.10" in doctor.check_python((3, 12), "linux", "x86_64").fix
    assert doctor.check_python((3, 10), "darwin", "arm64").verdict == "FAIL"
    monkeypatch.setattr(doctor.metadata, "version", lambda _: "2.1.0")
    assert doctor.check_package("numpy").fix == "pip install 'numpy<2'"


def test_it_says_when_it_waits_for_the_compiler(capsys):
    code = "import sys, time; print('flowshim: compiling the CPU kernels', file=sys.stderr); time.sleep(1.5); print(1)"
    assert doctor.ask_child(code, 60) == 1 and "Waiting for the CPU plugin" in capsys.readouterr().err
