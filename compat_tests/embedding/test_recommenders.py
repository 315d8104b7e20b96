"""Bags, collections, keys, growth and prefetching."""

import resource

import numpy as np
import pytest
import torch

import flowshim
from compat_tests.oracle import randn
from flowshim.embedding import LargeEmbedding, LargeEmbeddingBag, LargeEmbeddingCollection

KEYS = [0, -1, 2**63 - 1, -(2**63), 12345678901234567]


def step(optimizer, loss):
    optimizer.zero_grad()
    loss.sin().sum().backward()
    optimizer.step()


def assert_close(got, want):
    np.testing.assert_allclose(got.detach().cpu().numpy(), want.detach().cpu().numpy(), atol=1e-5)


@pytest.mark.parametrize(
    "options", [{"mode": "sum", "include_last_offset": True}, {"mode": "mean", "padding_idx": 2}, {"mode": "max"}]
)
def test_bags(make_table, options):
    bag = make_table(20, 4, kind=LargeEmbeddingBag, **options)
    twin = torch.nn.EmbeddingBag.from_pretrained(torch.tensor(bag.to_dense().numpy()), False, **options)
    for framework, model in ((torch, twin), (flowshim, bag)):
        optimizer = framework.optim.Adam(model.parameters(), 0.1)
        for seed in range(8):
            ids, offsets = np.random.default_rng(seed).integers(20, size=7), [0, 3, 3, 7]
            weights = framework.tensor(randn(7, seed=seed)) if options["mode"] == "sum" else None
            step(optimizer, model(framework.tensor(ids), framework.tensor(offsets), weights))
    assert_close(bag.weight, twin.weight)
    assert_close(bag(flowshim.tensor([[1, 2], [2, 2]])), twin(torch.tensor([[1, 2], [2, 2]])))


def test_any_key_gets_a_row_when_it_is_first_trained(make_table):
    table, keys = make_table(None, 3, seed=1, padding_idx=7), flowshim.tensor([*KEYS, 7])
    with flowshim.no_grad():
        first = table(keys)
    assert table.num_embeddings is None and table.weight.shape == (0, 3) and first[-1].tolist() == [0, 0, 0]
    twin = torch.nn.Embedding.from_pretrained(torch.tensor(first.tolist()), False, padding_idx=5)
    optimizers = torch.optim.Adam(twin.parameters(), 0.1), flowshim.optim.Adam(table.parameters(), 0.1)
    for batch in ([4, 5], [2, 2, 0], [1], [3, 4]):
        step(optimizers[0], twin(torch.tensor(batch)))
        step(optimizers[1], table(keys[batch]))
    table.save_snapshot()
    table.close()
    table = make_table(None, 3, snapshot="latest", padding_idx=7)
    assert_close(table(keys), twin.weight)
    assert sorted(next(table.chunks())[0].tolist()) == sorted(KEYS)
    assert table.topk(table(keys[2:3]), 1, p=2)[1].item() == KEYS[2]
    with pytest.raises(KeyError, match="99 has no row"):
        table.ranks(table(keys[:1]), [99])


def test_many_keys_keep_their_rows_in_any_order(make_table, tmp_path):
    keys = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 6000)
    table = make_table(None, 2, seed=3, most_keys=4096)
    for part in np.split(keys, 6):
        table(flowshim.tensor(part)).sum().backward()
    flowshim.optim.SGD(table.parameters(), 1.0).step()
    other = LargeEmbedding(None, 2, path=tmp_path / "other", seed=3)
    assert_close(table(flowshim.tensor(keys)) + 1, other(flowshim.tensor(keys[::-1].copy())).flip(0))
    assert len(table.weight) == 6000 == len(table.to_dense().unique(dim=0))


def test_a_table_grows_and_its_snapshots_open(make_table):
    table = make_table(5, 2, seed=0)
    optimizer = flowshim.optim.AdamW(table.parameters(), 0.1, weight_decay=0.5)
    step(optimizer, table(flowshim.tensor([1])))
    table.save_snapshot("small")
    before, later = table.to_dense(), make_table(9, 2, seed=0, path=table.path.with_name("later")).to_dense()
    table.grow(9)
    assert table.to_dense().equal(flowshim.cat([before, later[5:]])) and table.num_embeddings == 9
    step(optimizer, table(flowshim.tensor([8])))
    assert_close(table.to_dense()[7], later[7] * 0.95)
    table.save_snapshot()
    again = make_table(5, 2, snapshot="latest")
    assert again.to_dense().equal(table.to_dense())
    again.load_snapshot("small")
    assert again.to_dense().equal(before)
    with pytest.raises(ValueError, match="cannot shrink"):
        table.grow(8)
    with pytest.raises(NotImplementedError, match="gains rows"):
        make_table(None, 2, path=table.path.with_name("keys"), initializer=flowshim.nn.init.trunc_normal_)


def test_a_collection_trains_as_its_tables_would(make_table):
    sizes = {"user": 6, "tag": None, "item": 4, "query": None}
    tables = make_table(sizes, 3, kind=LargeEmbeddingCollection, mode="sum")
    with flowshim.no_grad():
        first = tables({name: flowshim.arange(4) for name in sizes})
    assert not first["tag"].equal(first["query"]) and first["item"].equal(tables.weight_of("item"))
    twins = torch.nn.ParameterDict({name: torch.tensor(rows.tolist()) for name, rows in first.items()})
    optimizers = torch.optim.Adam(twins.parameters(), 0.1), flowshim.optim.Adam(tables.parameters(), 0.1)
    for seed in range(5):
        ids = np.random.default_rng(seed).integers(4, size=(4, 2))
        want = [twins[name][own] for name, own in zip(sizes, ids)]
        given = dict(zip(sizes, flowshim.tensor(ids)))
        given["tag"] = given["tag"], flowshim.tensor([0])
        tables.prefetch(given)
        got = tables(given)
        step(optimizers[0], want[0] * want[1].sum(0) + want[2] * want[3])
        step(optimizers[1], got["user"] * got["tag"] + got["item"] * got["query"])
    state = tables.state_dict()
    tables = make_table(sizes, 3, kind=LargeEmbeddingCollection, snapshot=None)
    tables.load_state_dict(state)
    for name, rows in tables({name: flowshim.arange(4) for name in sizes}).items():
        assert_close(rows, twins[name])
    with pytest.raises(IndexError, match="4 rows"):
        tables({"item": flowshim.tensor([4])})
    with pytest.raises(ValueError, match="holds {'user': 6"):
        make_table({"item": 4, "user": 6}, 3, kind=LargeEmbeddingCollection)


@pytest.mark.cpu_only
def test_prefetched_rows_need_no_disk(tmp_path):
    def blocks_read(action):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
        action()
        return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock - before

    table = LargeEmbedding.from_pretrained(randn(20_000, 100), path=tmp_path)
    ids, shard = flowshim.arange(0, 20_000, 100), table._table.shard
    shard.evict()
    if not blocks_read(lambda: table(ids)):
        pytest.skip("the temporary folder is not on a disk")
    shard.evict()
    assert blocks_read(lambda: table.prefetch(ids)) and not blocks_read(lambda: table(ids))


def test_the_initializer_is_for_the_rows_to_come(make_table):
    table = make_table(None, 16, initializer=flowshim.nn.init.kaiming_normal_, most_keys=512)
    assert table(flowshim.arange(500)).std().item() == pytest.approx((2 / 16) ** 0.5, rel=0.05)
    with pytest.raises(NotImplementedError, match="orthogonal_ for a table that gains rows"):
        flowshim.nn.init.orthogonal_(table.weight)
    tables = make_table({"user": 10, "tag": None}, 4, kind=LargeEmbeddingCollection)
    flowshim.nn.init.zeros_(tables.weight_of("user"))
    rows = tables(dict.fromkeys(["user", "tag"], flowshim.arange(10)))
    assert rows["tag"].all() and not rows["user"].any()
