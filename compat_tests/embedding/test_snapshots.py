import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.oracle import randn
from flowshim._backend import flow
from flowshim.embedding import LargeEmbedding, SnapshotError

pytestmark = pytest.mark.filterwarnings("ignore:LargeEmbedding resumes")


def train(table, optimizer, seed):
    for ids in np.random.default_rng(seed).integers(20, size=(5, 6)):
        optimizer.zero_grad()
        table(flowshim.tensor(ids)).sin().sum().backward()
        optimizer.step()
    return table.to_dense().tolist()


@pytest.mark.parametrize("loads_optimizer", [True, False])
@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "SparseAdam", "AdamW"])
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
        ("../../parts/*", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        ("../../parts/*", lambda data: data[:16], "checksum"),
        ("manifest.json", lambda data: data[:50], "cannot be read"),
        ("manifest.json", lambda data: data.replace(b"normal", b"uniform"), "checksum"),
        ("manifest.json", lambda data: json.dumps({**json.loads(data), "version": 9}).encode(), "version 9"),
    ],
)
def test_damage_is_noticed_and_the_table_is_kept(tmp_path, file, damage, message):
    table = LargeEmbedding.from_pretrained(randn(3, 2), path=tmp_path, store="disk")
    (path,) = (tmp_path / "snapshots" / table.save_snapshot()).glob(file)
    path.write_bytes(damage(path.read_bytes()))
    table.weight[1] = 5.0
    with pytest.raises(SnapshotError, match=message):
        table.load_snapshot()
    assert table.to_dense()[1].tolist() == [5, 5]
    before = table.to_dense()
    table.load_snapshot(table.save_snapshot())  # a new snapshot does not build on the damage
    assert table.to_dense().equal(before)


def bytes_in(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


@pytest.mark.cpu_only
def test_a_snapshot_costs_what_changed(tmp_path):
    table, random = LargeEmbedding(300_000, 8, path=tmp_path), np.random.default_rng(0)
    optimizer, sizes = flowshim.optim.Adam(table.parameters()), []
    for ids in (np.arange(300_000), *random.integers(300_000, size=(20, 10))):
        optimizer.zero_grad()
        table(flowshim.tensor(ids)).sum().backward()
        optimizer.step()
        table.save_snapshot()
        sizes.append(bytes_in(tmp_path))
    assert sizes[0] > 30e6 and np.diff(sizes).max() < 30_000
    again = LargeEmbedding(300_000, 8, path=tmp_path, snapshot="latest")
    assert again.to_dense().equal(table.to_dense())
    again.weight[5] = 1.0
    again.save_snapshot()
    assert bytes_in(tmp_path) - sizes[-1] < 30_000


@mock.patch.multiple("flowshim.embedding._snapshots.parts", _SMALL_BYTES=0, _MOST_PARTS=5)
def test_old_parts_are_compacted(make_table):
    table, random, want = make_table(400, 4, keep_snapshots=1, most_keys=512), np.random.default_rng(0), randn(400, 4)
    table.weight.copy_(want)
    for value, count in enumerate(random.choice([1, 3, 30, 200], 40)):
        want[ids := random.choice(400, count, replace=False)] = table.weight[ids] = value
        table.save_snapshot()
        assert len(list(table.path.glob("parts/*"))) <= 8 and bytes_in(table.path / "parts") < 3 * 400 * 28
        if value % 7 == 0:
            table.load_snapshot()
            assert table.to_dense().tolist() == want.tolist()


def test_a_checkpoint_loads_its_own_rows_or_raises(make_table):
    first = make_table(10, 4, seed=1)
    state = first.state_dict()
    shutil.rmtree(first.path)
    second = make_table(10, 4, seed=2)
    with pytest.raises(FileNotFoundError, match="000001"):
        second.load_state_dict(state)
    second.state_dict()
    with pytest.raises(SnapshotError, match="another run"):
        second.load_state_dict(state)
    old = json.dumps({"version": 1, "path": str(first.path), "snapshot": "000001"})
    with pytest.raises(SnapshotError, match="another run"):
        second.load_state_dict({"snapshot": flowshim.tensor(list(old.encode()), dtype=flowshim.uint8)})


def test_pruning_spares_a_saved_checkpoint_and_warns_of_others(make_table, tmp_path):
    table = make_table(3, 1, keep_snapshots=1)
    flowshim.save(table.state_dict(), tmp_path / "first.pt")
    table.weight[0] = 1.0
    table.state_dict()
    table.weight[0] = 2.0
    with pytest.warns(UserWarning, match="has removed the snapshot 000002"):
        table.save_snapshot()
    assert table.snapshots() == ["000001", "000003"]


def test_a_notebooks_cell_runs_twice_and_says_that_it_resumes(make_table):
    first = make_table(3, 2)
    first.save_snapshot()
    with pytest.warns(UserWarning, match="resumes from the snapshot 000001"):
        second = make_table(3, 2)
    assert second.to_dense().equal(first.to_dense()) and second.save_snapshot("again") == "000002-again"
    with pytest.raises(RuntimeError, match="another table"):
        first.save_snapshot("stale")
    first.close()
    assert second.save_snapshot("still") == "000003-still"


def rows_changed_by(number):
    return [2000, 500, 100, 20, 100, 600, 1500][number % 7]


def counts_at(newest):
    return sum(np.arange(2000) < rows_changed_by(number) for number in range(1, newest + 1))


def count_forever(path, report):
    """Snapshot n has the values of counts_at(n). Its parts are of all sizes, so most snapshots merge some."""
    table = LargeEmbedding(2000, 16, path=path, keep_snapshots=2, initializer=flowshim.nn.init.zeros_, store="disk")
    optimizer = flowshim.optim.SGD(table.parameters(), 1.0)
    for number in itertools.count(int(["0", *table.snapshots()][-1]) + 1):
        optimizer.zero_grad()
        (-table(flowshim.arange(rows_changed_by(number)))).sum().backward()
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
            assert newest >= promised and (table.to_dense().numpy().T == counts_at(newest)).all()
        assert sorted(entry.name for entry in tmp_path.iterdir()) == ["lock", "parts", "snapshots"]
        assert not list(tmp_path.glob("*/.*")) and len(list(tmp_path.glob("parts/*"))) < 20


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


def test_missed_steps_follow_the_rule_that_they_were_taken_under(make_table):
    table = make_table(30, 4, normalize=2)
    want = train(table, flowshim.optim.Adam(table.parameters(), 0.1), 0)
    table.save_snapshot()
    np.testing.assert_allclose(flowshim.nn.functional.normalize(make_table(30, 4).to_dense()).numpy(), want, atol=1e-6)


def test_an_optimizer_whose_state_was_replaced_is_an_error(make_table):
    table = make_table(30, 4)
    first, second = (flowshim.optim.SGD(table.parameters(), 0.1) for _ in range(2))
    for optimizer in (first, second):
        train(table, optimizer, 0)
        optimizer.param_groups[0]["momentum"] = 0.9
        train(table, optimizer, 0)
    with pytest.raises(RuntimeError, match="another optimizer"):
        train(table, first, 0)
