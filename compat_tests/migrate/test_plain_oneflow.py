"""`--target oneflow` gives programs that work with no flowshim."""

import json
import shutil
from pathlib import Path

import pytest

from compat_tests.migrate.helpers import flowmigrate, migrated, python, read, write
from compat_tests.oracle import assert_same
from flowmigrate.verify import assert_agrees

EXAMPLE = Path(__file__).parents[2] / "examples/knowledge_graph"
CALLS = """\
torch.norm(x), torch.norm(x, p=1), torch.norm(x, float("inf")), x.norm(p=3, dim=(0, 1), keepdim=True), x.norm(0, 1)
x.norm(2, dim=-1), (x * 0).norm(), x[0, 0].norm(), x[None].norm(p=2), torch.dist(x, y, 1), x.dist(y)
torch.cdist(x, y), torch.cdist(x[None], y[None, :2], p=1), torch.cdist(x, x), F.pdist(x)
F.pairwise_distance(x, y, p=1, keepdim=True), torch.pairwise_distance(x, y[0])
F.cosine_similarity(x * 1e-6, y * 1e-6), torch.cosine_similarity(x, y[:1], dim=-1), torch.renorm(x, 2, 0, 2.0)
torch.logsumexp(x * 300, 1), torch.logsumexp(x, (0, 1), keepdim=True), torch.logaddexp(x, y[0]), torch.outer(x[0], y[1])
torch.count_nonzero(x > 0), (x > 0).count_nonzero(1), torch.nan_to_num(y / (y > 0).float(), 1.0, neginf=-2.0)
torch.remainder(x, 0.7), torch.remainder(n, -2), torch.floor_divide(n, 2), torch.floor_divide(y, 0.3)
F.margin_ranking_loss(x[0], y[0], y[1].sign(), 0.5), F.triplet_margin_loss(x, y, -x, swap=True, reduction="none")
Variable(y[1:])[0], y[:, 1:].detach()[:, 0]
"""
PROGRAM = """\
import json
import numpy as np
import torch
import torch.nn.functional as F
from torch.autograd import Variable

torch.cuda.manual_seed_all(0)
x, y = (torch.tensor(values, dtype=torch.float32) for values in np.random.RandomState(0).randn(2, 3, 4))
x, n, found = x.requires_grad_(), torch.tensor([-3, 3, 4]), []
for call in [{calls}]:
    for result in call():
        (result.float().sum() + 0 * x.sum()).backward()
        found.append([list(result.shape), result.tolist(), x.grad.tolist()])
        x.grad = None
for kind in (torch.optim.AdamW([torch.nn.Parameter(y)]), torch.optim.Adagrad([torch.nn.Parameter(y)],)):
    found.append([float(kind.param_groups[0][name]) for name in ("lr", "weight_decay")])
print(json.dumps(found))
"""
NO_SHIM = "import runpy, sys; sys.modules.update(flowshim=None, torch=None); runpy.run_path('main.py')"


def test_the_module_gives_pytorchs_values_and_gradients(tmp_path):
    write(tmp_path, {"main.py": PROGRAM.format(calls=", ".join(f"lambda: ({line})" for line in CALLS.splitlines()))})
    want = python("main.py", cwd=tmp_path)
    assert flowmigrate("--target", "oneflow", tmp_path).output.startswith("No blocker")
    got = python("-c", NO_SHIM, cwd=tmp_path)
    assert (want.returncode, got.returncode) == (0, 0), want.stderr + got.stderr
    assert_same(*(json.loads(run.stdout.splitlines()[-1]) for run in (want, got)))


def test_the_module_holds_only_what_is_used_and_is_only_added_to(tmp_path):
    after = migrated({"a.py": "import torch\ntorch.outer(a, b)\n"}, "--target", "oneflow")
    assert after["a.py"] == b"import oneflow_ops\nimport oneflow as torch\noneflow_ops.outer(a, b)\n"
    assert after["oneflow_ops.py"].count(b"def ") == 1
    edited = after["oneflow_ops.py"] + b"# mine\n"
    write(tmp_path, {**after, "oneflow_ops.py": edited, "b.py": "import torch\ntorch.dist(a, b)\n"})
    flowmigrate("--target", "oneflow", tmp_path)
    module = read(tmp_path)["oneflow_ops.py"]
    assert module.startswith(edited) and module.count(b"def outer") == module.count(b"def norm") == 1


@pytest.mark.parametrize(
    "others, user, home, line",
    [
        ({"train.py": "from nets.gnn import layer"}, "nets/gnn/layer.py", "oneflow_ops.py", "import oneflow_ops"),
        ({}, "tools/score.py", "tools/oneflow_ops.py", "import oneflow_ops"),
        ({"src/kg/__init__.py": ""}, "src/kg/net.py", "src/kg/oneflow_ops.py", "from kg import oneflow_ops"),
    ],
)
def test_the_module_lies_where_it_can_be_imported(others, user, home, line):
    after = migrated({**others, user: "import torch\ntorch.cdist(a, b)\n"}, "--target", "oneflow")
    assert after.keys() - others.keys() == {user, home} and after[user].decode().startswith(line + "\n")


@pytest.mark.long
@pytest.mark.parametrize("model", ["transe", "transh"])
def test_the_example_agrees(model, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    port = shutil.copytree(EXAMPLE, tmp_path / "port")
    assert flowmigrate("--target", "oneflow", port).output.startswith("No blocker")
    result = assert_agrees(EXAMPLE / "train.py", ["--model", model, "--epochs", "5"], against=port / "train.py")
    assert result.environments["port"]["framework"] == "oneflow" and result.results["printed"] >= 5
