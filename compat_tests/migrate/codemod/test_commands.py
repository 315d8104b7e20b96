import errno
import json
import os
import subprocess
import zipfile

import pytest

from compat_tests.migrate.helpers import flowmigrate, migrated, python, read, write

OLD, NEW = b"import torch\n", b"import flowshim as torch\n"


def changed(files, *options):
    return sorted(name for name, content in migrated(files, *options).items() if content.endswith(NEW))


def test_diff_and_check_write_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"a b.py": b"import torch\r\nx = 1"}))
    diff = flowmigrate("--diff", ".")
    assert (diff.exit_code, flowmigrate("--check", ".").exit_code, os.listdir()) == (0, 1, ["a b.py"])
    subprocess.run(["git", "apply"], input=diff.stdout_bytes, check=True)
    assert read(tmp_path) == {"a b.py": b"import flowshim as torch\r\nx = 1"}


def test_copy(tmp_path):
    root = write(tmp_path / "p", {"a.py": OLD, "data.bin": b"1", "env/pyvenv.cfg": ""})
    (root / "link.py").symlink_to(root / "a.py")
    before = read(root)
    assert flowmigrate("-o", tmp_path / "out", root).exit_code == 0
    assert (read(root), read(tmp_path / "out")) == (before, {"a.py": NEW, "link.py": NEW, "data.bin": b"1"})
    assert flowmigrate("-o", tmp_path / "out", root).exit_code == 2
    assert flowmigrate("-o", root / "inner", root / "a.py").exit_code == 0
    assert read(root / "inner") == {"a.py": NEW}


@pytest.mark.parametrize("options", [["--select", "nonsense"], ["--undo", "--diff"], ["--target", "jax"], ["absent"]])
def test_wrong_usage(tmp_path, options):
    assert flowmigrate(*options, write(tmp_path, {"a.py": OLD})).exit_code == 2
    assert read(tmp_path) == {"a.py": OLD}


@pytest.mark.parametrize("table", ["exclud = []", "exclude = 'a'", "target = 'jax'", "ignore = ["])
def test_wrong_settings(tmp_path, table):
    assert flowmigrate(write(tmp_path, {"pyproject.toml": f"[tool.flowmigrate]\n{table}"})).exit_code == 2


def test_strict_and_ignore(tmp_path):
    write(tmp_path, {"a.py": "import torch\ntorch.fft"})
    options = ([], ["--strict"], ["--strict", "--ignore", "host,unsupported"], ["--strict", "--select", "imports"])
    assert [flowmigrate(*option, tmp_path).exit_code for option in options] == [0, 1, 0, 0]


def test_what_is_skipped():
    names = "a.py env/x.py conda/x.py build/x.py sub/gen.py sub/keep_gen.py old/x.py vendor/x.py".split()
    files = {
        **dict.fromkeys(names, OLD),
        "tool": b"#!/usr/bin/env python\n" + OLD,
        "env/pyvenv.cfg": "",
        "conda/conda-meta/history": "",
        ".gitignore": "/build\n*gen.py\n!\n",
        "sub/.gitignore": "!keep_gen.py",
        "pyproject.toml": "[tool.flowmigrate]\nexclude = ['old']",
    }
    assert changed(files, "--exclude", "vendor/") == ["a.py", "sub/keep_gen.py", "tool"]


def test_git_decides_in_a_repository(tmp_path):
    write(tmp_path, {".gitignore": "data/", "data/tracked.py": OLD, "data/other.py": OLD})
    for command in (["init", "-q"], ["add", "-f", "data/tracked.py"]):
        subprocess.run(["git", *command], cwd=tmp_path, check=True)
    flowmigrate(tmp_path)
    assert read(tmp_path / "data") == {"tracked.py": NEW, "other.py": OLD}
    assert b"flowmigrate" not in subprocess.check_output(["git", "status", "--short"], cwd=tmp_path)


def test_modes_and_links(tmp_path):
    root = write(tmp_path, {"outside.py": OLD, "p/a.py": OLD, "p/locked.py": OLD}) / "p"
    (root / "a.py").chmod(0o751)
    (root / "locked.py").chmod(0o444)
    (root / "away.py").symlink_to(tmp_path / "outside.py")
    os.link(root / "a.py", root / "twin.py")
    os.link(tmp_path / "outside.py", root / "shared.py")
    os.mkfifo(root / "pipe.py")
    result = flowmigrate(root)
    assert result.exit_code == 1 and "locked.py: it is read-only" in result.output
    assert read(root) == {"a.py": NEW, "twin.py": NEW, "shared.py": NEW, "locked.py": OLD, "away.py": OLD}
    assert (root / "a.py").samefile(root / "twin.py") and (root / "a.py").stat().st_mode & 0o777 == 0o751


def test_many_files_on_several_cores():
    files = {f"m{number}.py": OLD for number in range(120)}
    assert changed(files) == sorted(files)


def test_undo_refuses_an_edited_file_and_can_be_tried_again(tmp_path):
    flowmigrate(write(tmp_path, {"a.py": OLD, "b.py": OLD}))
    write(tmp_path, {"b.py": b"mine"})
    result = flowmigrate("--undo", tmp_path)
    assert result.exit_code == 1 and "b.py: it was edited" in result.output
    assert read(tmp_path) == {"a.py": OLD, "b.py": b"mine"}
    assert flowmigrate("--undo", write(tmp_path, {"b.py": NEW})).exit_code == 0
    assert sorted(os.listdir(tmp_path)) == ["a.py", "b.py"] and read(tmp_path)["b.py"] == OLD


def test_undo_goes_back_one_run_at_a_time(tmp_path):
    write(tmp_path, {"a.py": OLD, "b.py": OLD})
    flowmigrate(tmp_path / "a.py")
    flowmigrate(tmp_path)
    flowmigrate("--undo", tmp_path)
    assert read(tmp_path) == {"a.py": NEW, "b.py": OLD}
    flowmigrate("--undo", tmp_path / "a.py")
    assert read(tmp_path) == {"a.py": OLD, "b.py": OLD}


@pytest.mark.parametrize("manifest", [{"version": 2}, {"version": 1, "files": [{"path": "../a.py"}]}, []])
def test_undo_distrusts_its_record(tmp_path, manifest):
    (tmp_path / ".flowmigrate").mkdir()
    with zipfile.ZipFile(tmp_path / ".flowmigrate/000001.zip", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
    assert flowmigrate("--undo", tmp_path).exit_code == 1


@pytest.mark.parametrize("writes", range(6))
def test_full_disk(tmp_path, monkeypatch, writes):
    files = dict.fromkeys(["a.py", "b.py", "c.py"], OLD)
    room = iter(range(writes))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = flowmigrate(write(tmp_path, files))
    assert result.exit_code == 1 and "No space left" in result.output
    assert read(tmp_path).keys() == files.keys() and set(read(tmp_path).values()) <= {OLD, NEW}
    assert flowmigrate("--undo", tmp_path).exit_code == 0 and read(tmp_path) == files


@pytest.mark.parametrize("finish", [False, True])
def test_kill_in_mid_run(tmp_path, finish):
    files = dict.fromkeys(["a.py", "b.py", "c.py"], OLD)
    code = """if True:
        import os, sys
        from flowmigrate.cli import main
        sys.addaudithook(lambda what, args: what == "os.rename" and "b.py" in str(args[1]) and os.kill(os.getpid(), 9))
        main()"""
    assert python("-c", code, write(tmp_path, files)).returncode == -9
    assert [read(tmp_path)[name] for name in files] == [NEW, OLD, OLD]
    if finish:
        flowmigrate(tmp_path)
    assert flowmigrate("--undo", tmp_path).exit_code == 0 and read(tmp_path) == files
