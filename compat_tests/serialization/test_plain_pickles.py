"""Caches that one framework pickled open in the other, in a process that cannot import the first."""

import subprocess
import sys
from pathlib import Path

import pytest


def cached(framework, action, folder):
    command = [sys.executable, Path(__file__).with_name("cached.py"), framework, action, folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ("torch", "redirected"),
        ("redirected", "torch"),
        pytest.param("flowshim", "torch", marks=pytest.mark.long),
        pytest.param("flowshim", "redirected", marks=pytest.mark.long),
    ],
)
def test_caches_open(writer, reader, tmp_path):
    assert cached(writer, "write", tmp_path) == cached(reader, "read", tmp_path)
