"""The files that each release wrote still open whole. They are never written again."""

import json
import pickle
import re
import shutil

import pytest

import flowshim
from compat_tests.oracle import assert_same, plain
from compat_tests.released import documents, objects
from compat_tests.released.pins import FOLDER

pytestmark = pytest.mark.parametrize("release", sorted(FOLDER.iterdir()), ids=lambda path: path.name)
formats = pytest.mark.parametrize("suffix", ["pickle", "pt", "legacy.pt"])


def opened(path, weights_only=False):
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return flowshim.load(path, weights_only=weights_only)


def stored_json(path):
    return json.loads(path.read_text())


def described(value):
    if isinstance(value, list):
        return [described(item) for item in value]
    if not isinstance(value, flowshim.Tensor):
        return repr(value)
    attributes = {name: plain(flowshim, getattr(value, name, None)) for name in ("note", "companion")}
    return [type(value), plain(flowshim, value), value.requires_grad, value.is_leaf, value.is_sparse, attributes]


@pytest.mark.every_mode
@formats
def test_tensors(release, suffix):
    want, got = objects.tensors(), opened(release / f"tensors.{suffix}")
    assert_same({k: described(v) for k, v in want.items()}, {k: described(v) for k, v in got.items()}, 0, 0)
    for name in ("float32", "subclass_with_attributes"):
        got[name][0] += 1
        assert got[name].tolist() == (want[name] + flowshim.tensor([[1.0], [0.0]])).tolist()
    (got["parameter_with_attributes"] * 2).sum().backward()
    assert got["parameter_with_attributes"].grad.tolist() == [[2.0] * 3] * 2


@pytest.mark.parametrize("suffix", ["pt", "legacy.pt"])
def test_a_saved_view_keeps_its_strides_and_its_base(release, suffix):
    got = opened(release / f"tensors.{suffix}")
    base, view = got["history"]
    view.zero_()
    assert (got["transposed"].stride(), base[:, 1:].tolist()) == ((1, 3), [[0.0, 0.0]] * 2)


def assert_training_goes_on(release, parts, random_state):
    flowshim.set_rng_state(random_state)
    assert_same(stored_json(release / "next_losses.json"), objects.train(*parts) + objects.train(*parts))


@pytest.mark.every_mode
@formats
def test_a_whole_module_with_its_optimizer_and_scheduler(release, suffix):
    parts, random_state = opened(release / f"objects.{suffix}")
    model, fresh = parts[0], objects.Net()
    assert (repr(model), list(model.state_dict())) == (repr(fresh), list(fresh.state_dict()))
    assert model.head.weight is model.words.weight
    assert_training_goes_on(release, parts, random_state)


@pytest.mark.every_mode
@formats
def test_state_dicts(release, suffix):
    parts, (states, random_state) = objects.untrained(), opened(release / f"states.{suffix}", weights_only=True)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    assert_training_goes_on(release, parts, random_state)


def test_a_tables_snapshots_and_a_checkpoint_that_refers_to_one(release, tmp_path):
    rows = stored_json(release / "table_rows.json")
    table, optimizer = objects.table(shutil.copytree(release / "table", tmp_path / "table"))
    with table:
        assert table.snapshots() == ["000001", "000002-best"]
        assert_same(rows["best"], table.to_dense().tolist())
        for part, state in zip((table, optimizer), flowshim.load(release / "table.pt"), strict=True):
            part.load_state_dict(state)
        assert_same(rows["checkpoint"], table.to_dense().tolist())
        assert_same(rows["best"], objects.train_table(table, optimizer, 1))


def test_a_migration_can_be_undone(release, tmp_path):
    def contents():
        return {name: (tmp_path / name).read_bytes().decode() for name in documents.PROJECT}

    shutil.unpack_archive(release / "migrated.zip", tmp_path)
    assert contents() != documents.PROJECT
    done = documents.flowmigrate(tmp_path, "--undo", ".")
    assert (done.returncode, contents()) == (0, documents.PROJECT), done.stderr


def layout(value, path=""):
    """Each key at each depth, with the type of its value. A null stands for any type."""
    if isinstance(value, dict):
        inner = [layout(item, f"{path}/{key}") for key, item in value.items()]
    else:
        inner = [layout(item, f"{path}[]") for item in value] if isinstance(value, list) else []
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return {path, *([] if value is None else [f"{path}: {kind}"])}.union(*inner)


@pytest.mark.parametrize("document", ["report", "verify", "support"])
def test_json_keeps_its_keys(release, document, tmp_path):
    old, new = stored_json(release / f"{document}.json"), getattr(documents, document)(tmp_path)
    # How many losses came in before `verify` stopped at the divergence is a matter of timing.
    lost = {key for key in layout(old) - layout(new) if not re.match(r"/curves/losses/[^/]+/[1-9]", key)}
    assert (new["version"], lost) == (old["version"], set())
