import pytest

from compat_tests.migrate.helpers import python, write

RUN = ("-m", "flowmigrate", "run")
SHOW = "import signal, sys\nprint(__name__, sys.argv, sys.path, signal.getsignal(signal.SIGINT))\nsys.exit(7)"


@pytest.mark.parametrize("start", [["pkg/show.py"], ["-m", "pkg.show"]])
def test_it_is_as_under_python(tmp_path, start):
    command = [*start, "--help", "-m", "--", "a b"]
    want, got = (python(*prefix, *command, cwd=write(tmp_path, {"pkg/show.py": SHOW})) for prefix in ((), RUN))
    assert (got.returncode, got.stdout) == (7, want.stdout)


def test_a_signal_ends_it_as_that_signal(tmp_path):
    assert python(*RUN, write(tmp_path, {"a.py": "import os; os.kill(os.getpid(), 15)"}) / "a.py").returncode == -15


def test_torch_is_flowshim(tmp_path):
    code = "import torch.nn, flowshim\nprint(torch is flowshim, torch.nn.ReLU()(torch.ones(1)).tolist())"
    assert python(*RUN, write(tmp_path, {"a.py": code}) / "a.py").stdout == "True [1.0]\n"


def test_a_missing_script_is_wrong_usage():
    assert python(*RUN, "absent.py").returncode == 2
