"""Whole comparisons, each of four processes."""

import json
import os
from pathlib import Path

import pytest

from compat_tests.migrate.helpers import flowmigrate, read, write
from flowmigrate.run import redirected
from flowmigrate.verify import assert_agrees, compare

EXAMPLE = Path(__file__).parents[3] / "examples/knowledge_graph/train.py"
ORIGINAL = """\
import os
import numpy as np
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(inplace=True), nn.Dropout(0.1))
        self.hidden = nn.Linear(32, 32)
        self.norm = nn.LayerNorm(32, eps=1e-5)
        self.act = nn.GELU()
        self.head = nn.Linear(32, 3)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.hidden(x)
        return self.head(self.act(self.norm(x)))

def mixup(x):
    x.mul_(0.7).add_(x.flip(0) * 0.3)

state = Net().state_dict()
net = Net()
net.load_state_dict(state, strict=False)
optimizer = torch.optim.AdamW(net.parameters(), lr=1e-3, weight_decay=0.01)
data = np.random.default_rng()
for step in range(6):
    x, y = torch.tensor(data.normal(size=(16, 8)), dtype=torch.float32), torch.randint(3, (16,))
    mixup(x)
    loss = nn.functional.cross_entropy(net(x), y)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(net.parameters(), 0.5)
    optimizer.step()
os.makedirs("out")
torch.save(net.state_dict(), "best.pt")
net.load_state_dict(torch.load("best.pt"))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"train.py": ORIGINAL, "best.pt": "the user's"}))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def port(old, new):
    assert old in ORIGINAL
    Path("port.py").write_text(ORIGINAL.replace(old, new))
    return "port.py"


def test_a_faithful_port_passes_and_leaves_the_users_files_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", redirected(os.environ)["PYTHONPATH"])  # as in a suite that uses the redirect
    against = port("import torch\nfrom torch", "import flowshim as torch\nfrom flowshim")
    before = read(tmp_path)
    result = assert_agrees("train.py", against=against)
    assert (result.steps, result.findings) == (6, [])
    assert [result.environments[run]["framework"].split()[0] for run in ("reference", "port")] == [
        "PyTorch",
        "flowshim",
    ]
    assert read(tmp_path) == before and not Path("out").exists()


@pytest.mark.parametrize(
    "old, new, step, phase, module, setting",
    [
        ("nn.GELU()", "nn.SiLU()", 0, "forward", "act", "class"),
        pytest.param(
            "x.mul_(0.7).add_(x.flip(0) * 0.3)",
            "x = x * 0.7 + x.flip(0) * 0.3",
            0,
            "input",
            None,
            None,
            marks=pytest.mark.long,
        ),
        ("self.hidden(x)", "self.hidden(x).detach()", 0, "backward", "hidden", None),
        pytest.param(
            "x = self.stem(x)",
            "x = self.stem(x) * (1.001 if step == 3 else 1)",
            3,
            "forward",
            "",
            None,
            marks=pytest.mark.long,
        ),
        ("weight_decay=0.01", "weight_decay=0.02", 0, "optimizer", "stem.0", "weight_decay"),
        pytest.param(
            "net = Net()", "net = Net(); del state['head.bias']", 0, "weights", "head", None, marks=pytest.mark.long
        ),
    ],
    ids=["activation", "mixup", "detach", "later", "weight decay", "unloaded"],
)
def test_planted_fault(old, new, step, phase, module, setting):
    result = compare("train.py", against=port(old, new))
    found = result.first_divergence
    assert (found.step, found.phase, found.module) == (step, phase, module)
    assert list(found.settings) == [setting] * bool(setting)
    assert any("head.bias" in finding for finding in result.findings) == (phase == "weights")


def test_a_changed_eps_from_the_command_line():
    against = port("eps=1e-5", "eps=1e-3")
    result = flowmigrate("verify", "--against", against, "--json", "r.json", "--html", "r.html", "train.py", "--steps")
    found = json.loads(Path("r.json").read_text())
    assert result.exit_code == 1 and "eps: 1e-05 in the original, 0.001 in the port" in result.output
    assert "port.py:18" in result.output and "TF32" in result.output
    assert [found["first_divergence"][key] for key in ("step", "phase", "module")] == [0, "forward", "norm"]
    assert [
        entry["module"] for entry in found["modules"] if entry["error"] > entry["limit"] and entry["phase"] == "forward"
    ] == ["norm"]
    assert found["free_run"] and Path("r.html").read_text().count("<polyline") == 3


@pytest.mark.long
def test_drift_is_not_a_fault():
    assert assert_agrees(EXAMPLE, ["--norm", "1", "--margin", "1"], steps=60).steps == 60


@pytest.mark.parametrize(
    "new, cause", [("raise KeyError('gone')", "KeyError: 'gone'"), ("os.kill(os.getpid(), 9)", "SIGKILL")]
)
def test_a_side_that_dies(new, cause):
    result = compare("train.py", against=port("    mixup(x)", f"    {new}"))
    assert result.status == 2 and "OneFlow run" in result.failure and cause in result.failure


def test_a_side_that_hangs():
    Path("hang.py").write_text("import time\ntime.sleep(600)")
    result = compare("hang.py", timeout=3)
    assert result.status == 2 and "hung" in result.failure


def test_a_script_that_runs_nothing():
    Path("empty.py").write_text("")
    with pytest.raises(AssertionError, match="nothing to compare"):
        assert_agrees("empty.py")
    assert "no file" in compare("absent.py").failure
    assert "not a program" in compare("empty.py", torch_python="/absent/python").failure


def test_habits_are_not_faults():
    assert assert_agrees(Path(__file__).with_name("habits.py")).steps == 9


def test_an_update_made_by_hand():
    loop = "import torch\nnet = torch.nn.Linear(4, 4)\nfor step in range(3):\n net.zero_grad()\n"
    loop += " net(torch.randn(5, 4)).pow(2).mean().backward()\n for p in net.parameters(): p.data -= {} * p.grad\n"
    write(Path(), {"a.py": loop.format("0.1"), "b.py": loop.format("(0.11 if step else 0.1)")})
    found = compare("a.py", against="b.py").first_divergence
    assert (found.step, found.phase, found.module) == (1, "optimizer", "")


def test_draws_that_cannot_match_are_replayed():
    """Plain OneFlow has another generator altogether."""
    code = "import {} as torch\nnet = torch.nn.Sequential(torch.nn.Linear(4, 9), torch.nn.Dropout())\n"
    code += "for x in torch.utils.data.DataLoader(torch.randn(15, 4), 5, shuffle=True): net(x).sum().backward()\n"
    write(Path(), {"a.py": code.format("torch"), "b.py": code.format("oneflow")})
    result = assert_agrees("a.py", against="b.py")
    assert result.steps == 3 and {"randn", "dropout", "RandomSampler"} <= {
        finding.split()[0] for finding in result.findings
    }


COMPLEX = """\
import torch
net = torch.nn.Linear(3, 2, dtype=torch.cfloat)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(3):
    optimizer.zero_grad()
    net(torch.randn(4, 3, dtype=torch.cfloat)).abs().sum().backward()
    optimizer.step()
"""


@pytest.mark.long
def test_complex_values_are_compared():
    Path("train.py").write_text(COMPLEX)
    assert assert_agrees("train.py").steps == 3
    Path("port.py").write_text(
        COMPLEX.replace("import torch", "import flowshim as torch").replace("cfloat))", "cfloat).conj())")
    )
    with pytest.raises(AssertionError):
        assert_agrees("train.py", against="port.py")
