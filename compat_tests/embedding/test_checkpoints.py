"""save() and load() under large_tables, and `flowmigrate run --large-tables`."""

import io
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import torch

import flowshim
from compat_tests.embedding.test_optimizers import ROWS, WIDTH, Run
from compat_tests.oracle import assert_same
from flowshim.embedding import SnapshotError, large_tables
from flowshim.nn._rows import InChunks, Placements

pytestmark = pytest.mark.filterwarnings("ignore:A checkpoint names")
ADAM = "AdamW(p,0.01)"


def save(run, file):
    flowshim.save([run.table.state_dict(), run.optimizer.state_dict()], file)


def resumed(file, device="cpu"):
    run = Run(flowshim, ADAM, device)
    for part, state in zip((run.table, run.optimizer), flowshim.load(file)):
        part.load_state_dict(state)
    return run


def test_a_checkpoint_resumes_large_or_dense(large, tmp_path, device):
    want, run = Run(torch, ADAM).train(range(40)).state(), Run(flowshim, ADAM, device).train(range(20))
    with pytest.warns(UserWarning, match="keep .*tables with it"):
        save(run, tmp_path / "run.pt")
    assert (tmp_path / "run.pt").stat().st_size < 4 * ROWS * WIDTH * 2
    assert_same(want, run.train(range(20, 40)).state())
    assert_same(Run(torch, ADAM).state(), Run(flowshim, ADAM, device).state())  # nothing resumes by itself
    assert_same(want, resumed(tmp_path / "run.pt", device).train(range(20, 40)).state())
    with mock.patch.object(Placements, "current", None):
        dense = resumed(tmp_path / "run.pt", device)
    assert not isinstance(dense.table.weight, InChunks)
    assert_same(want, dense.train(range(20, 40)).state())


@pytest.mark.cpu_only
def test_a_whole_model_and_a_clone(large, tmp_path):
    table = flowshim.nn.Embedding(ROWS, WIDTH)
    flowshim.save(table, tmp_path / "model.pt")
    flowshim.save(table.weight.detach().clone(), tmp_path / "plain.pt")
    again = flowshim.load(tmp_path / "model.pt", weights_only=False)
    assert again.weight._is_in_a_table and again.weight.requires_grad and again.weight.equal(table.weight)
    assert torch.load(tmp_path / "plain.pt").tolist() == table.weight.tolist()


def test_a_checkpoint_finds_a_moved_folder_and_never_takes_other_rows(large, tmp_path):
    run = Run(flowshim, ADAM).train(range(3))
    save(run, tmp_path / "run.pt")
    (folder,) = large.iterdir()
    shutil.move(large, tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match="not in"):
        flowshim.load(tmp_path / "run.pt")
    with large_tables(tmp_path / "moved", 40):
        assert_same(run.state(), resumed(tmp_path / "run.pt").state())
    save(Run(flowshim, ADAM).train(range(4)), io.BytesIO())
    next(large.iterdir()).rename(folder)
    with pytest.raises(SnapshotError, match="another run"):
        flowshim.load(tmp_path / "run.pt")


def test_pruning_keeps_what_a_file_needs_and_warns_of_the_rest(large, tmp_path):
    with large_tables(large, 40, keep_snapshots=1):
        run = Run(flowshim, ADAM).train([0])
    save(run, tmp_path / "best.pt")
    best = run.state()
    with pytest.warns(UserWarning, match="has removed the snapshot 000002"):
        for step in range(1, 6):
            save(run.train([step]), tmp_path / "last.pt")
    assert sorted(path.name for path in large.glob("*/snapshots/*")) == ["000001", "000005", "000006"]
    assert_same(best, resumed(tmp_path / "best.pt").state())


PROGRAM = """
import torch
torch.manual_seed(0)
model = torch.nn.ModuleList([torch.nn.EmbeddingBag(5000, 30), torch.nn.Embedding(10, 30)])
optimizer = torch.optim.Adam(model.parameters(), 0.1)
for ids in torch.randint(5000, (9, 2, 3)):
    optimizer.zero_grad()
    (model[0](ids) * model[1](ids % 10).sum(1)).sum().backward()
    optimizer.step()
torch.save(model.state_dict(), "model.pt")
print(torch.load("model.pt")["0.weight"].double().abs().sum().item())
"""


@pytest.mark.cpu_only
def test_the_command(tmp_path):
    def output(*command):
        return subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "train.py").write_text(PROGRAM)
    want, run = float(output("train.py").stdout), ("-m", "flowmigrate", "run")
    done = output(*run, "--large-tables", "my tables", "--min-rows", "1000", "train.py")
    assert float(done.stdout) == pytest.approx(want, abs=1e-3), done.stderr
    assert [path.name[:8] for path in (tmp_path / "my tables").iterdir()] == ["5000x30-"]
    assert "needs --large-tables" in output(*run, "--min-rows", "5", "train.py").stderr
    assert "cannot use" in output(*run, "--large-tables", "train.py", "train.py").stderr
