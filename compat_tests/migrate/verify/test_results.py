"""What a script makes of its model: the numbers that it takes out, prints and saves."""

import json
from pathlib import Path

import pytest

from compat_tests.distributed.ranks import python as python_on_loopback
from compat_tests.migrate.helpers import flowmigrate, python, write
from flowmigrate.verify import assert_agrees, command, compare
from flowmigrate.verify.text import verdict_text

long = pytest.mark.long
ORIGINAL = """\
import json
import time
import numpy as np
import torch
from torch import nn

start = time.time()
entities, relations = nn.Embedding(30, 8), nn.Embedding(3, 8)
triples = torch.stack([torch.randint(n, (200,)) for n in (30, 3, 30)], 1)
optimizer = torch.optim.SGD([*entities.parameters(), *relations.parameters()], 0.5)
for step in range(3):
    heads, links, tails = triples.unbind(1)
    loss = (entities(heads) + relations(links) - entities(tails)).norm(dim=1).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.4f}")

def rank_of(head, link, tail):
    query = entities.weight[head] + relations.weight[link]
    distances = (query - entities.weight).norm(p=2, dim=1)
    own = distances[tail].clone()
    distances[triples[(triples[:, 0] == head) & (triples[:, 1] == link), 2]] = float("inf")
    return 1 + (distances < own).sum().item()

with torch.no_grad():
    ranks = np.array([rank_of(*triple) for triple in triples[:40].tolist()])
hits = np.mean(ranks <= 10)
mrr = (1 / ranks).sum() / len(ranks)
print(f"MRR {mrr:.4f}", round(time.time() - start, 2))
with open("results.json", "w") as file:
    json.dump({"hits": hits}, file)
kept = entities.weight.detach() * 1.0
torch.save({"rows": kept}, "best.pt")
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"train.py": ORIGINAL}))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def port(*changes, original=ORIGINAL):
    for old, new in zip(changes[::2], changes[1::2]):
        assert old in original
        original = original.replace(old, new)
    Path("port.py").write_text(original.replace("import torch\nfrom torch", "import flowshim as torch\nfrom flowshim"))
    return "port.py"


def line(location):
    return int(location.rpartition(":")[2])


FILTER = ORIGINAL.splitlines(keepends=True)[22]


@pytest.mark.parametrize(
    "old, new, at, seen_at",
    [
        pytest.param(FILTER, "", 23, 23, id="no filter"),
        pytest.param("p=2", "p=1", 21, 24, id="another norm", marks=long),
        pytest.param("ranks <= 10", "ranks < 10", 28, 32, id="< for <=", marks=long),
        pytest.param("/ len(ranks)", "/ (len(ranks) + 1)", 29, 30, id="a wrong average", marks=long),
        pytest.param("distances < own", "distances > own", 24, 24, id="in the line of item()", marks=long),
        pytest.param("* 1.0", "* 1.001", 33, 34, id="a saved tensor", marks=long),
    ],
)
def test_a_fault_in_the_evaluation_is_found_at_its_line(old, new, at, seen_at):
    result = compare("train.py", against=port(old, new))
    found = result.first_divergence
    assert (found.phase, found.step, line(found.location), line(found.seen_at)) == ("results", 3, at, seen_at)
    assert f"port.py:{at}" in verdict_text(result)
    if old == FILTER:
        assert (line(found.original_at), found.port_code) == (23, None)


def test_a_faithful_port_may_print_times_and_spell_things_otherwise(monkeypatch):
    monkeypatch.setattr(command, "_FIRST_LINE_SECONDS", 0.01)
    against = port(
        *("{loss.item():.4f}", "{float(loss):.3f} took {time.time() - start:.1f}"),
        *("optimizer.step()\n", "optimizer.step()\n    time.sleep(0.1); print(time.time() - start)\n"),
        *("(1 / ranks).sum() / len(ranks)", "np.mean(1 / ranks)"),
    )
    done = flowmigrate("verify", "--against", against, "--json", "r.json", "train.py")
    result = json.loads(Path("r.json").read_text())
    assert (done.exit_code, result["results"]) == (0, {"result": 44, "printed": 7, "written": 1, "saved": 1}), (
        done.output
    )
    assert "the port alone has in this form (port.py:17)" in done.stdout and "such as times (port.py:31)" in done.stdout
    assert done.stderr.startswith("verify: starting")


@long
def test_the_verdict_says_that_steps_left_the_evaluation_out():
    assert "left out  all that follows step 2 (--steps)" in verdict_text(assert_agrees("train.py", steps=2))


# As if flowshim had a fault of its own.
SPOILED = """\
import flowshim
right = flowshim.Tensor.cumsum
flowshim.Tensor.cumsum = lambda x, dim: right(x.flip(dim), dim)
"""


@long
def test_one_script_is_narrowed_to_the_op(tmp_path, monkeypatch):
    script = "import torch\nx = torch.randn(4, 5).exp()\ny = x.cumsum(1) / 2\nprint(y.max(0)[0].tolist())\n"
    in_the_port = "import sys\nif any(hasattr(it, 'redirects_torch') for it in sys.meta_path):\n import spoil"
    write(tmp_path, {"a.py": script, "site/spoil.py": SPOILED, "site/sitecustomize.py": in_the_port})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    found = compare("a.py").first_divergence
    assert (found.op, line(found.location), line(found.seen_at)) == ("torch.Tensor.cumsum", 3, 4)
    assert python(found.reproducer).returncode == 0
    assert "Not equal to tolerance" in python("-m", "flowmigrate", "run", found.reproducer).stderr


@long
def test_rounding_does_not_tip_a_tie():
    """Each count is of values that are equal but for rounding."""
    script = "import torch\nx = torch.randn(200, 64)\nfor _ in range(20):\n y = x[:, torch.randperm(64)]\n"
    Path("a.py").write_text(script + " print((x.tanh().sum(1) < y.tanh().sum(1)).sum().item())\n")
    assert assert_agrees("a.py").results == {"result": 20, "printed": 20}


TABLE = """\
import torch
from torch import nn
table = nn.Embedding(500, 8)
nn.init.xavier_uniform_(table.weight)
net = nn.Sequential(table, nn.Dropout(0.2), nn.Linear(8, 1))
optimizer = torch.optim.Adagrad(net.parameters(), 0.1)
for step in range(4):
    loss = net(torch.randint(500, (32,))).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
torch.save(net.state_dict(), "net.pt")
"""
LARGE = "table = nn.Embedding(500, 8)", "import flowshim.embedding as e\ntable = e.LargeEmbedding(500, 8, path='rows')"


def test_a_large_embedding_against_a_dense_table():
    Path("a.py").write_text(TABLE)
    result = assert_agrees("a.py", against=port(*LARGE, original=TABLE))
    assert {(entry.module, entry.phase) for entry in result.modules} >= {("0", "backward"), ("0", "optimizer")}
    assert result.steps == 4 and not Path("rows").exists()
    found = compare("a.py", against=port(*LARGE, "xavier_uniform_", "normal_", original=TABLE)).first_divergence
    assert (found.phase, found.module) == ("weights", "0")
    Path("a.py").write_text(decaying := TABLE.replace("0.1)", "0.1, weight_decay=0.1)"))
    found = compare("a.py", against=port(*LARGE, original=decaying)).first_divergence
    assert (found.phase, found.module) == ("optimizer", "0")


@long
def test_a_large_embedding_that_normalizes():
    renormalize = "    table.weight.data = nn.functional.normalize(table.weight.data)\n"
    Path("a.py").write_text(original := TABLE.replace("    loss = ", renormalize + "    loss = "))
    against = port(*LARGE, "'rows'", "'rows', normalize=2", renormalize, "", original=original)
    assert assert_agrees("a.py", against=against).steps == 4


RANKS = """\
import torch
from torch import nn
dist = torch.distributed
dist.init_process_group("gloo")
net = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)))
optimizer = torch.optim.Adam(net.parameters())
torch.manual_seed(dist.get_rank())
for step in range(3):
    loss = net(torch.randn(6, 4) * 2).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
total = loss.detach().clone()
dist.all_reduce(total)
if dist.get_rank() == 0:
    print("loss", total.item() / 2)
    torch.save(net.module.state_dict(), "net.pt")
dist.barrier()
net.module.load_state_dict(torch.load("net.pt"))
"""


@long
def test_two_ranks(tmp_path):
    def verified(*options):
        arguments = "verify", "--nproc-per-node", 2, "--json", "r.json", *options, "a.py"
        outcome = python_on_loopback("-m", "flowmigrate", *arguments, cwd=tmp_path)
        return outcome.output, json.loads(Path("r.json").read_text())

    Path("a.py").write_text(RANKS)
    output, result = verified()
    assert "They agree: 3 steps on 2 ranks" in output and result["findings"] == [] and result["results"]["saved"] == 4
    found = verified("--against", port("* 2)", "* (2 + dist.get_rank()))", original=RANKS))[1]["first_divergence"]
    assert (found["rank"], found["step"], found["phase"]) == (1, 0, "input")


SAMPLING = """\
import datetime
import numpy as np
import torch
from torch import nn
start, mode = datetime.datetime.now(), "macro"
logits = nn.Linear(4, 9)(torch.randn(50, 4)).detach()
chances = (logits / 0.8).softmax(1)
score = torch.multinomial(chances, 1).float().mean().item() * (1 if mode == "macro" else 2)
print("test loss", score, "after", (datetime.datetime.now() - start).microseconds)
np.savetxt("scores.txt", [score, 1])
torch.save({"best": score + 2}, "best.pt")
"""


@long
@pytest.mark.parametrize(
    "old, new, at",
    [
        ("/ 0.8", "/ 0.3", 7),
        ('now(), "macro"', 'now(), "micro"', 5),
        ('"test loss", score', '"test losses", score + 1', 9),
        ("[score, 1]", "[score, 2]", 10),
        ("score + 2", "score + 3", 11),
        ('print("test', 'print("train loss", 1.5)\nprint("test', None),
    ],
)
def test_other_ways_in_which_results_leave(old, new, at):
    Path("a.py").write_text(SAMPLING)
    found = compare("a.py", against=port(old, new, original=SAMPLING)).first_divergence
    assert (found and line(found.location)) == at and not Path("scores.txt").exists()
