"""The wheel of `make wheel`, with the one plugin whose object files the cache already holds."""

import subprocess
import zipfile

import pytest

from flowshim._native import build, libraries
from tools import wheel

PROGRAM = """
    import os
    os.chdir("/")
    import flowshim
    print(flowshim.__file__, flowshim._native.status(), flowshim.tensor([3, 1, 2]).argsort().tolist())
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return wheel.make(tmp_path_factory.mktemp("dist"), [build.best_level()])


def test_it_is_tagged_and_typed(built):
    assert "-cp310-cp310-manylinux_2_" in built.name
    with zipfile.ZipFile(built) as archive:
        assert {"flowshim/py.typed", "flowshim/__init__.pyi", "flowshim/jit/__init__.pyi"} <= set(archive.namelist())


def test_its_plugin_needs_no_compiler_and_no_path_of_this_machine(built, python, tmp_path):
    with zipfile.ZipFile(built) as archive:
        archive.extractall(tmp_path)
    (plugin,) = tmp_path.glob("flowshim/_native/prebuilt/plugin-*.so")
    assert str(libraries.oneflow_folder()).encode() not in plugin.read_bytes()
    assert "[/" not in subprocess.check_output(["readelf", "--dynamic", plugin], text=True)
    printed = python(PROGRAM, PYTHONPATH=str(tmp_path), CXX="no-such-compiler", XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert printed == (f"{tmp_path}/flowshim/__init__.py native kernels ({build.best_level()}) [1, 2, 0]", "")
