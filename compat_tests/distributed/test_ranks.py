import re

import numpy as np
import pytest

import flowshim
from compat_tests.distributed.ranks import PROGRAMS, assert_all_passed, launch, python


@pytest.mark.parametrize(
    ("launcher", "count"),
    [
        ("flowshim", 3),
        pytest.param("torchrun", 2, marks=pytest.mark.long),
        pytest.param("oneflow", 2, marks=pytest.mark.long),
    ],
)
def test_collectives_under_each_launcher(launcher, count, tmp_path):
    assert_all_passed(launch(count, "collectives.py", "launcher", cwd=tmp_path, launcher=launcher), count)


@pytest.mark.parametrize("start_method", ["spawn", pytest.param("fork", marks=pytest.mark.long)])
def test_collectives_in_processes_that_the_program_starts(start_method, tmp_path):
    assert_all_passed(python(PROGRAMS / "collectives.py", start_method, 2, cwd=tmp_path), 2)


@pytest.mark.parametrize(("count", "visible"), [pytest.param(3, "all", marks=pytest.mark.long), (2, "one")])
def test_ranks_on_gpus(count, visible, tmp_path):
    assert_all_passed(launch(count, "on_gpus.py", visible, cwd=tmp_path, gpus=count if visible == "all" else 1), count)


@pytest.mark.parametrize("count", [pytest.param(1, marks=pytest.mark.long), 2])
def test_ops_on_global_tensors(count, tmp_path):
    assert_all_passed(launch(count, "global_tensors.py", cwd=tmp_path), count)


@pytest.mark.parametrize(("beside", "count"), [("graph", 1), ("ranks", 2)])
def test_cpu_work_keeps_the_fast_path(beside, count, tmp_path, monkeypatch):
    for setting in ("FLOWSHIM_NATIVE", "FLOWSHIM_INLINE"):
        monkeypatch.delenv(setting, raising=False)
    assert_all_passed(launch(count, "fast_path.py", beside, cwd=tmp_path), count)


@pytest.mark.long
def test_two_ranks_train_as_one_and_their_snapshot_opens_under_others(tmp_path):
    assert_all_passed(launch(2, "training.py", tmp_path / "table", cwd=tmp_path), 2)
    for count in (1, 3):
        assert_all_passed(launch(count, "reopen.py", tmp_path / "table", tmp_path / f"of{count}", cwd=tmp_path), count)
    np.testing.assert_allclose(np.load(tmp_path / "of3-2.npy"), np.load(tmp_path / "of1-0.npy"), atol=1e-6)


@pytest.mark.parametrize("gpus", [0, pytest.param(2, marks=pytest.mark.long)])
def test_large_tables_train_as_a_dense_one_replicated_or_sharded(tmp_path, gpus):
    assert_all_passed(launch(2, "tables.py", tmp_path / "tables", cwd=tmp_path, gpus=gpus), 2)


@pytest.mark.parametrize(
    ("fault", "other", "start", "message"),
    [
        pytest.param(
            "raise",
            "reduce",
            "bare",
            "rank 0 is stopping, because rank 1 raised ValueError.*the first error",
            marks=pytest.mark.long,
        ),
        ("kill", "sleep", "bare", "rank 1 was killed"),
        pytest.param("leave", "reduce", "bare", "rank 1 exited early", marks=pytest.mark.long),
        pytest.param("leave", "global", "launcher", "rank 1 exited early", marks=pytest.mark.long),
        pytest.param("exit", "reduce", "launcher", "rank 1 exited with status 3", marks=pytest.mark.long),
        ("barrier", "reduce", "launcher", "out of step"),
        ("raise", "reduce", "spawn", "Process 1 terminated(.|\n)*the first error"),
        pytest.param("kill", "sleep", "fork", "rank 1 was killed", marks=pytest.mark.long),
        ("sleep", "hurry", "launcher", "rank 0 timed out after 1 seconds in barrier"),
        pytest.param("sleep", "hurry", "fork", "rank 0 timed out after 1 seconds in barrier", marks=pytest.mark.long),
        pytest.param(
            "sleep", "hurry_on_gpu", "gpus", "rank 0 timed out after 1 seconds in all_reduce", marks=pytest.mark.long
        ),
        ("more_on_gpu", "on_gpu", "gpus", r"out of step.*float32\[3\]"),
        pytest.param("leave", "on_gpu", "gpus", "rank 1 exited early", marks=pytest.mark.long),
    ],
)
def test_all_ranks_end_and_show_the_first_error(fault, other, start, message, tmp_path):
    if start in ("launcher", "gpus"):
        outcome = launch(2, "failures.py", fault, other, cwd=tmp_path, gpus=2 * (start == "gpus"))
    else:
        outcome = python(PROGRAMS / "failures.py", fault, other, start, cwd=tmp_path)
    assert re.search(message, outcome.output), outcome.output[-4000:]
    assert outcome.ended - float(re.findall(r"started at (\d+)", outcome.output)[0]) < 30  # the promise, not a speed
    assert outcome.status != 0 or start in ("bare", "fork")  # there the parent does not look at its children


@pytest.mark.long
def test_one_rank_may_work_on_after_the_others_have_finished(tmp_path):
    assert_all_passed(launch(2, "failures.py", "leave", "work", cwd=tmp_path), 1)


def test_one_process_is_a_group_too():
    dist = flowshim.distributed
    assert dist.is_available() and not dist.is_initialized()
    with pytest.raises(ValueError, match="init_process_group"):
        dist.get_rank()
    dist.init_process_group("gloo", "tcp://127.0.0.1:1", rank=0, world_size=1)
    try:
        model = flowshim.nn.parallel.DistributedDataParallel(flowshim.nn.Linear(2, 1))
        model(flowshim.ones(3, 2)).sum().backward()
        assert model.module.weight.grad.tolist() == [[3, 3]]
    finally:
        dist.destroy_process_group()
