"""Other people's programs are faithful to themselves, so `verify` must find nothing in them."""

import os
import runpy
import sys
from pathlib import Path

import pytest

from flowmigrate.verify import assert_agrees

SUITE = Path(__file__).parents[4] / "shared/checks/programs"
NAMES = "transe transh nanogpt swin mnist dcgan wlm-lstm wlm-transformer sines".split()


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_a_public_program_agrees(name, tmp_path, monkeypatch):
    if not (SUITE.is_dir() and os.environ.get("PEERS")):
        pytest.skip("it needs ../shared, and PEERS to name the folder that its checkout.py has filled")
    monkeypatch.setattr(sys, "path", [*sys.path])
    suite = runpy.run_path(str(SUITE / "run.py"))
    [program] = (program for program in suite["PROGRAMS"] if program.name == name)
    folder, (script, *arguments) = suite["prepare"](program, tmp_path / "project")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert assert_agrees(script, arguments).results["printed"] > 0
