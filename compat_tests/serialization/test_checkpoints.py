import argparse
import io
import itertools
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.oracle import assert_same, plain

DIRECTIONS = [(flowshim, torch), (torch, flowshim), (flowshim, flowshim)]
both_ways = pytest.mark.parametrize(("writer", "reader"), DIRECTIONS, ids=["to torch", "from torch", "to itself"])
both_formats = pytest.mark.parametrize("zipped", [True, False])


def place_of(framework):
    return None if flowshim.empty(0).is_cpu else str(framework.empty(0).device)


def carried(value, writer, reader, zipped=True, **options):
    buffer = io.BytesIO()
    writer.save(value, buffer, _use_new_zipfile_serialization=zipped)
    buffer.seek(0)
    return reader.load(buffer, **{"map_location": place_of(reader), **options})


@both_ways
@both_formats
def test_values(writer, reader, zipped):
    base = writer.arange(24.0).reshape(2, 3, 4)
    dtypes = "float16 bfloat16 float64 int8 uint8 int32 int64 bool".split()
    value = {
        "dtypes": [base.to(getattr(writer, name)) for name in dtypes],
        "layouts": [base.permute(2, 0, 1), base[1, :, ::2], base[0, 0, 1], base[:0], base[0, 0].expand(2, 4)],
        "sparse": writer.eye(3).to_sparse(),
        "plain": [1, 2.5, "text", None, {3}, b"\xff"],
    }
    assert_same(plain(writer, value), plain(reader, carried(value, writer, reader, zipped)), 0, 0)


@both_ways
@both_formats
def test_sharing_flags_and_attributes_survive(writer, reader, zipped):
    base, parameter = writer.zeros(6), writer.nn.Parameter(writer.ones(2), requires_grad=False)
    parameter.tag = "frozen"
    marked = writer.ones(1, requires_grad=True)
    marked.note = 3
    value = [
        base[2:4],
        base.view(2, 3),
        parameter,
        parameter,
        marked,
        writer.float16,
        writer.Size([2]),
        writer.device("cpu"),
    ]
    part, whole, first, second, marked, dtype, size, device = carried(value, writer, reader, zipped)
    part += 1
    assert whole.tolist() == [[0, 0, 1], [1, 0, 0]]
    assert (
        first is second and type(first) is reader.nn.Parameter and (first.tag, first.requires_grad) == ("frozen", False)
    )
    assert marked.requires_grad and marked.is_leaf and marked.note == 3
    assert (dtype, size, device) == (reader.float16, reader.Size([2]), reader.device("cpu"))


def training(framework):
    nn = framework.nn
    model = nn.Sequential(
        nn.utils.spectral_norm(nn.Linear(3, 4, bias=False)), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1)
    )
    optimizer = framework.optim.AdamW(model.parameters(), 0.1)
    return model, optimizer, framework.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 20)


def steps(framework, model, optimizer, scheduler):
    for _ in range(4):
        optimizer.zero_grad()
        loss = model(framework.randn(8, 3)).square().mean()
        loss.backward()
        optimizer.step()
        scheduler.step()
        yield loss.item()


@both_ways
def test_training_resumes(writer, reader, tmp_path):
    writer.manual_seed(0)
    before, after = training(writer), training(reader)
    list(steps(writer, *before))
    writer.save([[part.state_dict() for part in before], writer.get_rng_state()], tmp_path / "run.pt")
    expected = list(steps(writer, *before))
    states, random_state = reader.load(tmp_path / "run.pt", mmap=True, map_location=place_of(reader) and "cpu")
    for part, state in zip(after, states):
        part.load_state_dict(state)
    reader.set_rng_state(random_state)
    assert list(steps(reader, *after)) == pytest.approx(expected, rel=1e-4)


@both_ways
@both_formats
def test_whole_modules(writer, reader, zipped):
    nn = writer.nn
    layers = (
        nn.Conv1d(2, 2, 1, padding_mode="reflect"),
        nn.BatchNorm1d(2),
        nn.TransformerEncoderLayer(4, 2, 8, activation="gelu"),
        nn.LSTM(4, 3),
    )
    model = nn.Sequential(*layers).eval()
    loaded, optimizer = carried(
        [model, writer.optim.Adam(model.parameters())], writer, reader, zipped, weights_only=False
    )
    x = np.random.default_rng(0).random((3, 2, 4), "float32")
    assert type(loaded[0]) is reader.nn.Conv1d and optimizer.param_groups[0]["params"][0] is loaded[0].weight
    assert_same(plain(writer, model(writer.tensor(x))), plain(reader, loaded(reader.tensor(x))))


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@both_formats
def test_weights_only_is_the_default_and_runs_no_code(zipped, tmp_path):
    with pytest.raises(pickle.UnpicklingError, match="posix.mkdir.*weights_only=False"):
        carried(MakesFolder(tmp_path / "made"), torch, flowshim, zipped)
    assert not (tmp_path / "made").exists()
    with flowshim.serialization.safe_globals([argparse.Namespace]):
        assert carried(argparse.Namespace(lr=1), torch, flowshim, zipped).lr == 1


def archive_with(pickled):
    source, changed = io.BytesIO(), io.BytesIO()
    flowshim.save(flowshim.ones(2), source)
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, pickled(old.read(name)) if name.endswith(".pkl") else old.read(name))
    changed.seek(0)
    return changed


def test_a_checkpoint_cannot_alter_a_class():
    with pytest.raises(pickle.UnpicklingError, match="sets attributes"):
        flowshim.load(archive_with(lambda _: b"\x80\x02ctorch\nTensor\nN}X\x01\x00\x00\x00xK\x01s\x86b."))


def test_map_location():
    def on_gpu():
        return archive_with(lambda pickled: pickled.replace(b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0"))

    for place in ("cpu", flowshim.device("cpu"), {"cuda:0": "cpu"}, lambda storage, location: storage):
        assert flowshim.load(on_gpu(), place).tolist() == [1, 1]
    if not flowshim.cuda.is_available():
        with pytest.raises(RuntimeError, match="map_location"):
            flowshim.load(on_gpu())


@both_formats
def test_every_cut_is_noticed(zipped):
    buffer = io.BytesIO()
    torch.save({"a": torch.ones(30), "b": torch.arange(5)}, buffer, _use_new_zipfile_serialization=zipped)
    for length in range(1, buffer.tell(), 7):
        with pytest.raises(RuntimeError, match="not a whole checkpoint"):
            flowshim.load(io.BytesIO(buffer.getvalue()[:length]))


def test_a_flipped_byte_never_gives_other_values():
    buffer = io.BytesIO()
    flowshim.save({"a": flowshim.arange(20.0)}, buffer)
    for position, bit in itertools.product(range(buffer.tell()), (1, 128)):
        damaged = bytearray(buffer.getvalue())
        damaged[position] ^= bit
        try:
            assert flowshim.load(io.BytesIO(damaged))["a"].tolist() == list(range(20))
        except RuntimeError as error:
            assert "not a whole checkpoint" in str(error)


@pytest.mark.parametrize("dtype", "complex64 complex128 int16 uint16 uint32 uint64 float8_e4m3fn float8_e5m2".split())
@pytest.mark.parametrize("mmap", [False, True])
def test_dtypes_that_oneflow_lacks_go_both_ways(dtype, mmap, tmp_path):
    values = torch.arange(12.0).reshape(3, 4) * (1 - 2j if "complex" in dtype else 3)
    original = values.to(getattr(torch, dtype))[1:].t()
    torch.save(original, tmp_path / "theirs.pt")
    ours = flowshim.load(tmp_path / "theirs.pt", mmap=mmap)
    assert (str(ours.dtype), ours.tolist()) == (str(original.dtype), original.tolist())
    flowshim.save(ours, tmp_path / "ours.pt")
    back = torch.load(tmp_path / "ours.pt")
    assert (back.dtype, back.stride(), back.tolist()) == (original.dtype, original.stride(), original.tolist())


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, link = tmp_path / "model.pt", tmp_path / "latest.pt"
    link.symlink_to(path)
    flowshim.save(1, link)
    path.chmod(0o640)
    flowshim.save(2, link)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        flowshim.save(3, link)
    assert flowshim.load(path) == 2 and link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert sorted(tmp_path.iterdir()) == [link, path]


def test_oneflows_own_folders(tmp_path):
    program = """if True:
        import sys, oneflow
        layer = oneflow.nn.BatchNorm1d(2)
        oneflow.save({"model": layer.state_dict(), "more": (oneflow.arange(6).reshape(2, 3), 4)}, sys.argv[1])
    """
    subprocess.run([sys.executable, "-c", program, tmp_path / "saved"], check=True, capture_output=True)
    loaded = flowshim.load(tmp_path / "saved")
    assert loaded["more"][0].tolist() == [[0, 1, 2], [3, 4, 5]] and loaded["more"][1] == 4
    assert not any(flowshim.nn.BatchNorm1d(2).load_state_dict(loaded["model"]))
