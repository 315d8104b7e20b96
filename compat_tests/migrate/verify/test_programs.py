"""Other people's programs are faithful to themselves, so `verify` must find nothing in them."""

import os
import runpy
import sys
from pathlib import Path

import pytest

from compat_tests.migrate.helpers import flowmigrate
from flowmigrate.verify import assert_agrees

SUITE = Path(__file__).parents[4] / "shared/checks/programs"
NAMES = "transe transh nanogpt swin mnist dcgan wlm-lstm wlm-transformer sines".split()


def prepared(name, root, monkeypatch):
    if not (SUITE.is_dir() and os.environ.get("PEERS")):
        pytest.skip("it needs ../shared, and PEERS to name the folder that its checkout.py has filled")
    monkeypatch.setattr(sys, "path", [*sys.path])
    suite = runpy.run_path(str(SUITE / "run.py"))
    [program] = (program for program in suite["PROGRAMS"] if program.name == name)
    folder, command = suite["prepare"](program, root)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    return command


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_a_public_program_agrees(name, tmp_path, monkeypatch):
    script, *arguments = prepared(name, tmp_path / "project", monkeypatch)
    assert assert_agrees(script, arguments).results["printed"] > 0


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES[:2])
def test_a_port_to_plain_oneflow_agrees(name, tmp_path, monkeypatch):
    script, *arguments = prepared(name, tmp_path / "original", monkeypatch)
    flowmigrate("--target", "oneflow", "-o", tmp_path / "port", tmp_path / "original")
    result = assert_agrees(script, arguments, against=tmp_path / "port" / script)
    assert result.environments["port"]["framework"] == "oneflow" and result.results["printed"] > 0
