"""What is particular to OneEmbedding. The tests that take `make_table` run on it too."""

import gc
import threading
import warnings
from unittest import mock

import numpy as np
import pytest
import torch

import flowshim
from compat_tests import simulated_cuda
from compat_tests.oracle import randn
from flowshim.embedding import LargeEmbedding, _self_test

ROWS, WIDTH = 40_000, 16
every_store = pytest.mark.parametrize("store", ["device_mem", "cached_host_mem", "cached_ssd"])


def table_in(store, path):
    """The caches hold a part of it."""
    device, host = {"device_mem": ("1GB", "1GB"), "cached_host_mem": ("4MB", "1GB"), "cached_ssd": ("3MB", 0)}[store]
    budgets = {"memory_budget": device, "host_memory_budget": host}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*too little for OneEmbedding's buffers")
        table = LargeEmbedding(ROWS, WIDTH, path=path, store="one_embedding", device="cuda", **budgets)
    assert table.plan.store == store, table.plan
    return table


def used_on_gpu():
    gc.collect()
    flowshim.cuda.empty_cache()
    free, total = flowshim.cuda.mem_get_info()
    return total - free


def scratch_bytes(path):
    return sum(file.stat().st_size for file in path.glob(".one-embedding*/**/*"))


def train(framework, model, optimizer, seeds, device="cpu"):
    for seed in seeds:
        ids = np.random.default_rng(seed).integers(model.num_embeddings, size=model.num_embeddings // 6)
        optimizer.zero_grad()
        model(framework.tensor(ids, device=device)).square().sum().backward()
        optimizer.step()


@pytest.mark.on_gpu
@every_store
def test_training_past_the_caches_and_reopening_match_a_dense_table(tmp_path, store):
    start = randn(ROWS, WIDTH)
    twin = torch.nn.Embedding.from_pretrained(torch.tensor(start), False, sparse=True)
    train(torch, twin, torch.optim.SparseAdam(twin.parameters(), 0.1), range(4))
    with table_in(store, tmp_path) as table:
        table.weight.copy_(start)
        train(flowshim, table, flowshim.optim.SparseAdam(table.parameters(), 0.1), range(2), "cuda")
        table.save_snapshot()
    with table_in(store, tmp_path) as table:
        train(flowshim, table, flowshim.optim.SparseAdam(table.parameters(), 0.1), range(2, 4), "cuda")
        np.testing.assert_allclose(table.to_dense().numpy(), twin.weight.detach(), atol=1e-5)


@pytest.mark.on_gpu
@pytest.mark.parametrize(
    ("store", "budget", "host_budget"),
    [("device_mem", 10**9, 10**9), ("cached_host_mem", 6 * 10**8, 10**9), ("cached_ssd", 4 * 10**8, 4 * 10**8)],
)
def test_a_store_takes_what_was_planned_and_gives_it_back(tmp_path, store, budget, host_budget):
    held = flowshim.ones(1, device="cuda")  # opens a block of OneFlow's allocator for the table's own small tensors
    before, budgets = used_on_gpu(), {"memory_budget": budget, "host_memory_budget": host_budget}
    with LargeEmbedding(500_000, 100, path=tmp_path, store="one_embedding", device=held.device, **budgets) as table:
        plan, taken = table.plan, used_on_gpu() - before
    assert plan.store == store and plan.device_bytes <= budget
    assert taken == pytest.approx(plan.device_bytes, rel=0.01)
    assert used_on_gpu() <= before + (2 << 20) and not scratch_bytes(tmp_path)


@pytest.mark.on_gpu
def test_a_write_to_old_and_new_rows_together(tmp_path):
    """The lookup then makes rows, for which OneFlow's kernel needs table ids."""
    table = table_in("device_mem", tmp_path)
    optimizer = flowshim.optim.Adagrad(table.parameters(), 1.0, initial_accumulator_value=9.0)
    for ids in ([1], [1, 2]):
        table.weight[ids] = 0.0
        optimizer.zero_grad()
        (4 * table(flowshim.tensor(ids))).sum().backward()
        optimizer.step()
    assert table(flowshim.tensor([1, 2]))[:, 0].tolist() == pytest.approx([-4 / 41**0.5, -4 / 5])


@pytest.mark.on_gpu
def test_reading_adds_nothing_to_the_disk(tmp_path):
    table = table_in("cached_ssd", tmp_path)
    table.weight.copy_(randn(ROWS, WIDTH))
    before = scratch_bytes(tmp_path)
    table.to_dense(), table.topk(flowshim.ones(1, WIDTH, device="cuda"), 1), table.save_snapshot()
    assert scratch_bytes(tmp_path) == before > ROWS * WIDTH * 4


@pytest.mark.on_gpu
@mock.patch("flowshim.embedding._one_embedding._SMALL_ON_DISK", 0)
def test_old_versions_of_rows_leave_the_disk(tmp_path):
    table, ids, sizes = table_in("cached_ssd", tmp_path), np.arange(ROWS), []
    for value in range(8):
        table.weight[ids] = ids[:, None] + np.float32(value)
        sizes.append(scratch_bytes(tmp_path))
    assert max(sizes) < 4.1 * ROWS * WIDTH * 12 and sizes != sorted(sizes)
    assert table(flowshim.tensor(ids))[:, -1].tolist() == (ids + 7).tolist()


@pytest.mark.on_gpu
def test_a_full_disk_or_gpu_raises(tmp_path):
    table = table_in("cached_ssd", tmp_path / "a")
    with (
        mock.patch("shutil.disk_usage", return_value=mock.Mock(free=4096)),
        pytest.raises(OSError, match="cannot grow"),
    ):
        table(flowshim.arange(9))
    with pytest.raises(flowshim.OutOfMemoryError, match="smaller memory_budget"):
        LargeEmbedding(4 * 10**6, 1000, path=tmp_path, store="one_embedding", optimizer="sgd", memory_budget="1TB")


@pytest.mark.on_gpu
def test_a_table_can_be_saved_after_ctrl_c(tmp_path):
    table = LargeEmbedding(9, 1, path=tmp_path, store="one_embedding")
    table.weight[1] = 1.0
    with mock.patch("oneflow._C.dispatch_sgd_update", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        table.weight[[2, 3, 4]] = 5.0
    table.weight[[5, 6]] = 2.0
    table.load_snapshot(table.save_snapshot())
    assert table(flowshim.tensor([1, 5, 6])).tolist() == [[1], [2], [2]]


@pytest.mark.on_gpu
def test_tables_are_apart_whichever_thread_uses_them(tmp_path):
    tables = [LargeEmbedding(9, width, path=tmp_path / str(width), store="one_embedding") for width in (1, 3, 6)]
    for table in tables:
        writer = threading.Thread(target=table.weight.__setitem__, args=([4], table.embedding_dim))
        writer.start(), writer.join()
    tables.pop(1).close()
    assert [table(flowshim.tensor(4)).tolist() for table in tables] == [[1], [6] * 6]


@pytest.mark.on_gpu
def test_an_optimizer_with_more_state_than_was_planned(tmp_path):
    tables = [
        LargeEmbedding(60, 4, path=tmp_path / store, store=store, seed=0, optimizer="sgd")
        for store in ("disk", "one_embedding")
    ]
    for table in tables:
        train(flowshim, table, flowshim.optim.SGD(table.parameters(), 0.1), range(3))
        train(flowshim, table, flowshim.optim.Adam(table.parameters(), 0.1, amsgrad=True), range(3))
    assert tables[1].plan.size_factor == 4 and tables[1].to_dense().allclose(tables[0].to_dense(), atol=1e-6)


@pytest.mark.on_gpu
def test_auto_follows_the_model_with_its_rows_state_and_gradient(tmp_path):
    table, twin = (LargeEmbedding(60, 4, path=tmp_path / name, seed=0) for name in "ab")
    optimizers = [flowshim.optim.Adagrad(model.parameters(), 0.1) for model in (table, twin)]
    assert table.plan is None
    for device in ("cuda", "cuda:1", "cpu"):
        for model in (table, twin):
            model(flowshim.arange(5, 20)).square().sum().backward()
        assert (table.to(device).plan is None) == (device == "cpu")
        for optimizer in optimizers:
            optimizer.step()
        assert table(flowshim.tensor(7)).device.type == device[:4]
        assert table.to_dense().allclose(twin.to_dense(), atol=1e-6)


@pytest.mark.on_gpu
@every_store
def test_the_self_test_passes(tmp_path, store):
    _self_test.check(store, 0, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.on_gpu
@mock.patch("flowshim.embedding._self_test.failure", return_value=None)
@mock.patch.multiple("flowshim.embedding._streamed.sizes", WHOLE_BYTES=400, CHUNK_BYTES=800)
def test_an_unchanged_embedding_follows_its_model(_, tmp_path):
    weights = []
    for framework, device in ((torch, "cpu"), (flowshim, "cuda")):
        framework.manual_seed(0)
        with flowshim.embedding.large_tables(tmp_path, 40):
            table = framework.nn.Embedding(60, 4).to(device)
        optimizer = framework.optim.AdamW(table.parameters(), 0.1)
        train(framework, table, optimizer, range(4), device)
        table.weight.data = framework.nn.functional.normalize(table.weight.data)
        table.weight.abs().sum().backward()
        optimizer.step()
        train(framework, table, optimizer, range(4, 6), device)
        weights.append(table.weight.detach().cpu().numpy())
    assert table.weight._storage.table.shard.store.plan.store == "device_mem"
    np.testing.assert_allclose(weights[1], weights[0], atol=1e-5)


def test_auto_leaves_a_store_that_fails_its_self_test(tmp_path):
    program = """
        import sys, flowshim
        table = flowshim.embedding.LargeEmbedding(9, 2, path=sys.argv[1], device="cuda")
        print(table.plan, table(flowshim.tensor([3])).device)
    """
    done = simulated_cuda.run(program, tmp_path, SIMULATED_CUDA_BROKEN_OP="embedding_lookup")
    assert done.stdout == "None cuda:0\n" and "self-test failed on cuda:0 (AssertionError" in done.stderr


def test_what_a_killed_process_left_is_removed_and_an_exit_leaves_nothing(tmp_path):
    program = """
        import os, sys, weakref
        weakref.finalize(sys, print)  # so that the table is closed after OneFlow has shut down
        import flowshim
        table = flowshim.embedding.LargeEmbedding(9, 2, path=sys.argv[1], store="one_embedding")
        table(flowshim.tensor([3]))
        if os.fork() == 0:
            try:
                table(flowshim.tensor([3]))
            except RuntimeError as error:
                os.write(1, str(error).encode())
            os._exit(0)
        os.wait()
        exec(sys.argv[2])
    """
    simulated_cuda.run(program, tmp_path, "os._exit(0)")
    assert list(tmp_path.glob(".one-embedding*"))
    done = simulated_cuda.run(program, tmp_path, "")
    assert (done.returncode, done.stderr) == (0, "") and "forked process" in done.stdout
    assert [entry.name for entry in tmp_path.iterdir()] == ["lock"]
