import os

from compat_tests.migrate.helpers import python, read, write

SCRIPT = """
import glob, os, pathlib, shutil, sqlite3, sys, tempfile
import numpy as np
from flowmigrate.verify.probe.overlay import Overlay
if sys.argv[1:]:
    Overlay(sys.argv[1], []).install()

def show(*_):
    for folder, folders, files in sorted(os.walk(".")):
        print(folder, sorted(folders), [(f, pathlib.Path(folder, f).read_bytes()[:20]) for f in sorted(files)])

def fails(function, *args):
    try:
        function(*args)
    except OSError as error:
        print(type(error).__name__)

show(open("log.txt", "a").write("more"))
show(pathlib.Path(os.path.abspath("latest")).write_text("through a link"))
show(pathlib.Path("new/deep").mkdir(parents=True), np.save("new/deep/a.npy", np.ones(2)), np.load("new/deep/a.npy"))
show(shutil.copy2("log.txt", "runs/copy"), os.replace("runs/copy", "runs/best"), sorted(glob.glob("runs/*")))
fails(os.mkdir, "runs"), fails(open, "log.txt", "x"), fails(os.remove, "absent"), fails(os.rmdir, "runs")
fails(open, "absent/a", "w"), fails(os.rename, "absent", "log.txt"), fails(shutil.rmtree, "absent")
show(shutil.move("runs", "moved"), os.remove("latest"), os.symlink("moved/best", "latest"))
show(shutil.rmtree("data"), os.mkdir("data"), sqlite3.connect("data/db").execute("create table t (a)"))
with tempfile.NamedTemporaryFile("w", dir="data", delete=False) as file:
    file.write("atomic")
show(os.rename(file.name, "log.txt"))
os.chdir("new")
show(open("here", "w").write("1"), print(open("../log.txt").read()))
"""


def test_a_script_sees_its_own_changes_and_the_user_sees_none(tmp_path):
    files = {"log.txt": "old", "runs/best": "weights", "runs/sub/last": "w", "data/a": "1"}
    for name in ("real", "laid over"):
        os.symlink("runs/best", write(tmp_path / name, files) / "latest")
    before = read(tmp_path / "laid over")
    want = python("-c", SCRIPT, cwd=tmp_path / "real")
    got = python("-c", SCRIPT, tmp_path / "upper", cwd=tmp_path / "laid over")
    assert (want.returncode, got.stderr, got.stdout) == (0, "", want.stdout)
    assert read(tmp_path / "laid over") == before and len(os.listdir(tmp_path / "laid over")) == 4
