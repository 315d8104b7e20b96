"""What the cache does with damaged files, other compilers and read-only folders, on a plugin that builds at once."""

import os
import shutil
import sys

import pytest

from flowshim._native import build, cache, compiler, libraries

MODULE = """
struct Object;
extern "C" Object* PyModule_Create2(void*, int);
static struct { long head[5]; const char *name, *doc; long size, rest[5]; } definition{{1}, "flowshim_plugin", "tiny"};
extern "C" [[gnu::visibility("default")]] Object* PyInit_flowshim_plugin() { return PyModule_Create2(&definition, 3); }
"""
DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "zeroed": lambda data: data[:200] + bytes(400) + data[600:],
}


class Machine:
    """A cache, a compiler that notes its calls, and sources."""

    def __init__(self, root):
        self.source, self.log, self.cxx = root / "src/eager/module.cpp", root / "log", root / "cxx"
        self.cache = root / "home/flowshim"
        self.source.parent.mkdir(parents=True)
        self.source.write_text(MODULE)
        self.install_compiler("1.0")

    def install_compiler(self, version):
        answer = f'[ "$1" = --version ] && exec echo {version}'
        self.cxx.write_text(f'#!/bin/sh\n{answer}\necho "$@" >> {self.log}\nexec g++ "$@"\n')
        self.cxx.chmod(0o755)

    def steps_to_load(self):
        self.log.write_text("")
        assert build.load("baseline", announce=lambda: None).__doc__ == "tiny"
        return ["compile" if " -c " in line else "link" for line in self.log.read_text().splitlines()]

    def move_cache(self, monkeypatch):
        """A process never opens a library twice, so one that is to be damaged needs a new path."""
        home = shutil.copytree(self.cache.parent, self.cache.parent.with_name("moved"))
        self.cache = home / "flowshim"
        monkeypatch.setenv("XDG_CACHE_HOME", str(home))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setattr(compiler, "SOURCES", tmp_path / "src")
    monkeypatch.setattr(libraries, "linked", list)  # linking against OneFlow takes seconds
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(machine.cache.parent))
    monkeypatch.setenv("CXX", str(machine.cxx))
    monkeypatch.delitem(sys.modules, "flowshim_plugin", raising=False)
    assert machine.steps_to_load() == ["compile", "link"]
    machine.move_cache(monkeypatch)
    return machine


def make_read_only(monkeypatch, folder):
    """By pretence, since root may write anywhere."""
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: not (path == folder and mode & os.W_OK) and access(path, mode))


def test_a_whole_plugin_is_used_until_its_source_changes(machine):
    assert machine.steps_to_load() == []
    machine.source.write_text(MODULE + "\n")
    assert machine.steps_to_load() == ["compile", "link"]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(("files", "steps"), [("*.so", ["link"]), ("*.*o", ["compile", "link"])])
def test_damaged_files_are_built_again(machine, damage, files, steps):
    for path in machine.cache.glob(files):
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert machine.steps_to_load() == steps


def test_a_whole_file_that_does_not_load_is_built_again(machine, tmp_path):
    (tmp_path / "text").write_text("no library")
    cache.keep(tmp_path / "text", next(machine.cache.glob("*.so")))
    assert machine.steps_to_load() == ["link"]


def test_a_new_plugin_that_does_not_load_is_not_built_at_each_import(machine):
    machine.source.write_text(MODULE.replace("PyModule_Create2", "no_such_function"))
    announced = []
    for _ in range(2):
        with pytest.raises(build.Unavailable, match="does not load.*no_such_function"):
            build.load("baseline", announce=lambda: announced.append(True))
    assert len(announced) == 1


def test_another_version_of_the_compiler_builds_anew(machine):
    machine.install_compiler("2.0")
    assert machine.steps_to_load() == ["compile", "link"]


@pytest.mark.parametrize("has_compiler", [True, False])
def test_a_read_only_cache_is_used(machine, monkeypatch, has_compiler):
    make_read_only(monkeypatch, machine.cache)
    if not has_compiler:
        machine.cxx.unlink()
    assert machine.steps_to_load() == []


def test_a_damaged_read_only_cache_is_left_alone(machine, monkeypatch):
    make_read_only(monkeypatch, machine.cache)
    (plugin,) = machine.cache.glob("*.so")
    plugin.write_bytes(b"")
    assert (machine.steps_to_load(), plugin.read_bytes()) == (["compile", "link"], b"")


def test_without_a_compiler_a_plugin_of_other_sources_is_not_used(machine):
    machine.cxx.unlink()
    machine.source.write_text(MODULE + "\n")
    with pytest.raises(build.Unavailable, match="there is no C\\+\\+ compiler"):
        machine.steps_to_load()


def test_a_cache_that_others_can_write_to_is_not_used(machine):
    machine.cache.chmod(0o777)
    assert machine.steps_to_load() == ["compile", "link"]


def test_another_build_of_oneflow_is_refused(monkeypatch):
    monkeypatch.setattr(libraries, "ONEFLOW_LIBRARY", "liboneflow-00000000.so")
    with pytest.raises(build.Unavailable, match="not the build of OneFlow"):
        build.load("baseline", announce=pytest.fail)
