import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.oracle import randn
from flowshim._backend import flow
from flowshim.embedding import LargeEmbedding, SnapshotError


def train(table, optimizer, seed):
    for ids in np.random.default_rng(seed).integers(20, size=(5, 6)):
        optimizer.zero_grad()
        table(flowshim.tensor(ids)).sin().sum().backward()
        optimizer.step()
    return table.to_dense().tolist()


@pytest.mark.parametrize("loads_optimizer", [True, False])
@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "SparseAdam"])
def test_training_resumes_exactly(make_table, tmp_path, kind, loads_optimizer):
    with make_table(30, 4) as table:
        optimizer = getattr(flowshim.optim, kind)(table.parameters(), 0.1)
        train(table, optimizer, 0)
        flowshim.save([table.state_dict(), optimizer.state_dict()], tmp_path / "run.pt")
        expected = train(table, optimizer, 1)
        table.save_snapshot()
    table = make_table(30, 4)
    assert table.to_dense().tolist() == expected
    optimizer, states = getattr(flowshim.optim, kind)(table.parameters(), 0.1), flowshim.load(tmp_path / "run.pt")
    table.load_state_dict(states[0])
    if loads_optimizer:
        optimizer.load_state_dict(states[1])
    assert train(table, optimizer, 1) == expected


def test_an_optimizers_state_without_the_tables_is_an_error(make_table):
    table = make_table(30, 4)
    optimizer = flowshim.optim.SparseAdam(table.parameters())
    train(table, optimizer, 0)
    table.reset_parameters()
    with pytest.raises(RuntimeError, match="does not hold its state"):
        train(table, optimizer, 0)


def test_names_pruning_and_moving(make_table, tmp_path):
    with make_table(3, 1, keep_snapshots=2) as table:
        for value in range(4):
            table.weight[0] = value
            table.save_snapshot("best" if value == 0 else None)
        state = table.state_dict()  # nothing has changed, so this writes nothing
        assert table.snapshots() == ["000001-best", "000003", "000004"]
        with pytest.raises(ValueError, match="name"):
            table.save_snapshot("../outside")
    shutil.move(tmp_path / "table", tmp_path / "moved")
    table = make_table(3, 1, path=tmp_path / "moved", snapshot="best")
    assert table.to_dense()[0] == 0
    table.load_state_dict(state)
    assert table.to_dense()[0] == 3


def test_clear_errors_on_opening(tmp_path):
    with LargeEmbedding(3, 2, path=tmp_path, store="disk") as table:
        table.save_snapshot()
        with pytest.raises(RuntimeError, match="open for writing"):
            LargeEmbedding(3, 2, path=tmp_path)
        program = "import sys, flowshim; flowshim.embedding.LargeEmbedding(3, 2, path=sys.argv[1])"
        assert (
            "open for writing"
            in subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True).stderr
        )
        assert LargeEmbedding(3, 2, path=tmp_path, read_only=True, store="disk").to_dense().equal(table.to_dense())
    with pytest.raises(ValueError, match=r"shape \(3, 2\), not \(4, 2\)"):
        LargeEmbedding(4, 2, path=tmp_path)
    with pytest.raises(FileNotFoundError, match="no snapshot 'best'. It has: 000001"):
        LargeEmbedding(3, 2, path=tmp_path, snapshot="best", store="disk")
    with pytest.raises(FileNotFoundError, match="no snapshot"):
        LargeEmbedding(3, 2, path=tmp_path / "absent", read_only=True, store="disk")


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("rows-0-of-1", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        ("rows-0-of-1", lambda data: data[:16], "checksum"),
        ("manifest.json", lambda data: data[:50], "cannot be read"),
        ("manifest.json", lambda data: data.replace(b"normal", b"uniform"), "checksum"),
        ("manifest.json", lambda data: json.dumps({**json.loads(data), "version": 9}).encode(), "version 9"),
    ],
)
def test_damage_is_noticed_and_the_table_is_kept(tmp_path, file, damage, message):
    table = LargeEmbedding.from_pretrained(randn(3, 2), path=tmp_path, store="disk")
    path = tmp_path / "snapshots" / table.save_snapshot() / file
    path.write_bytes(damage(path.read_bytes()))
    table.weight[1] = 5.0
    with pytest.raises(SnapshotError, match=message):
        table.load_snapshot()
    assert table.to_dense()[1].tolist() == [5, 5]


def count_forever(path, report):
    """Snapshot n has the value n in every row."""
    table = LargeEmbedding(2000, 16, path=path, keep_snapshots=2, initializer=flowshim.nn.init.zeros_, store="disk")
    optimizer = flowshim.optim.SGD(table.parameters(), 1.0)
    while True:
        optimizer.zero_grad()
        (-table(flowshim.arange(2000))).sum().backward()
        optimizer.step()
        os.write(report, table.save_snapshot().encode() + b" ")


@pytest.mark.cpu_only  # a forked child cannot use a GPU
def test_fifty_kills_lose_no_snapshot(tmp_path):
    moments, newest = random.Random(0), 0
    for _ in range(50):
        listen, report = os.pipe()
        if (child := os.fork()) == 0:
            try:
                count_forever(tmp_path, report)
            finally:
                os._exit(1)
        os.close(report)
        with open(listen, "rb") as reports:
            first = reports.read(7) if newest == 0 or moments.random() < 0.8 else b""  # the rest die while opening
            time.sleep(moments.uniform(0, 0.03))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            promised = max([newest, *map(int, (first + reports.read()).split())])
        with LargeEmbedding(2000, 16, path=tmp_path, store="disk") as table:
            newest = int(table.snapshots()[-1])
            assert newest >= promised and (table.to_dense() == newest).all()
        assert sorted(entry.name for entry in tmp_path.iterdir()) == ["lock", "snapshots"]
        assert not list(tmp_path.glob("snapshots/.*"))


FULL_DISK = """
import sys, pytest, flowshim
from flowshim.embedding import LargeEmbedding

table = LargeEmbedding(100_000, 100, path=sys.argv[1], store="disk")
saved = table(flowshim.arange(100)).tolist()
table.save_snapshot()
with pytest.raises(OSError, match="No space.*cannot grow"):
    for start in range(0, 100_000, 1000):
        table(flowshim.arange(start, start + 1000))
with pytest.raises(OSError, match="No space"):
    table.save_snapshot()
assert table(flowshim.arange(100)).tolist() == saved
table.close()
table = LargeEmbedding(100_000, 100, path=sys.argv[1], store="disk")
assert table.snapshots() == ["000001"] and table(flowshim.arange(100)).tolist() == saved
"""


def test_a_full_disk_raises_and_keeps_the_last_snapshot(tmp_path):
    on_small_disk = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system here")
    done = subprocess.run([*on_small_disk, sys.executable, "-c", FULL_DISK, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def test_from_and_to_an_ordinary_embedding(make_table):
    table, ordinary = make_table(7, 3), flowshim.nn.Embedding(7, 3)
    table.load_state_dict(ordinary.state_dict())
    assert table.to_dense().equal(ordinary.weight.cpu())


@pytest.mark.parametrize("world_size", [1, 3])
def test_export_is_read_by_oneflow(make_table, tmp_path, world_size):
    table = make_table(30, 4)
    twin = torch.nn.Embedding.from_pretrained(torch.tensor(table.to_dense().numpy()), False)
    for framework, model in ((torch, twin), (flowshim, table)):
        optimizer = framework.optim.Adagrad(model.parameters(), initial_accumulator_value=0.5)
        model(framework.tensor([1, 7])).square().sum().backward()
        optimizer.step()
    table.export_one_embedding(tmp_path / "out", "final", world_size=world_size)
    folders = [str(tmp_path / "out" / f"{rank}-{world_size}") for rank in range(world_size)]
    with flow.one_embedding.make_persistent_table_reader(folders, "final", flow.int64, flow.float32, 8) as reader:
        ids, lines = map(np.concatenate, zip(*reader))
    np.testing.assert_allclose(lines[ids.argsort(), :4], twin.weight.detach(), atol=1e-6)
    np.testing.assert_allclose(lines[ids.argsort(), 4:], 0.5 + twin.weight.grad**2, atol=1e-5)
    with pytest.raises(FileExistsError):
        table.export_one_embedding(tmp_path / "out", "again")


def test_import_from_oneflows_writer(make_table, tmp_path):
    source, lines = tmp_path / "source", randn(3, 8)
    folders = [str(source / f"{rank}-2") for rank in range(2)]
    with flow.one_embedding.make_persistent_table_writer(folders, "s", flow.int32, flow.float32, 8, 512) as writer:
        writer.write(np.array([9, 2, 5], "int32"), lines)
    with pytest.raises(IndexError, match="6 rows"):
        LargeEmbedding(6, 4, path=tmp_path / "short").import_one_embedding(source, "s")
    with pytest.raises(ValueError, match="8 floats"):
        LargeEmbedding(10, 3, path=tmp_path / "narrow").import_one_embedding(source, "s")
    table = make_table(10, 4)
    table.import_one_embedding(source, "s")
    assert table(flowshim.tensor([9, 2, 5])).tolist() == lines[:, :4].tolist()
    with pytest.raises(FileNotFoundError, match="It has: s"):
        table.import_one_embedding(source, "other")
    for file in source.glob("*/values/*"):
        os.truncate(file, 10)
    with pytest.raises(RuntimeError, match="cut short"):
        table.import_one_embedding(source, "s")
