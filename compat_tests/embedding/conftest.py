import json

import numpy as np
import pytest

import flowshim
from flowshim.embedding import LargeEmbedding, _module, _one_embedding


class OneEmbeddingModel:
    """The contract of OneEmbedding's three CUDA ops, as their source gives it. It shows nothing about the kernels."""

    def __init__(self):
        self.lines, self.next_call = {}, 0

    def _in_turn(self, call):
        assert call == self.next_call % 3, "the ops' counters differ, and OneFlow would abort"
        self.next_call += 1

    def OneEmbeddingHandler(self, options, local_rank, rank, world_size):
        self.options = json.loads(options)
        assert self.options["parallel_num"] == world_size == 1 and self.options["key_type_size"] == 8

    def one_embedding_unique_key_value_pair(self, keys, values, num_tables, name):
        self._in_turn(0)
        assert keys.dtype == flowshim.int64 and 0 < len(keys) <= _one_embedding._QUERY_LIMIT
        order = np.random.default_rng(self.next_call).permutation(len(keys))  # a hash table's order is arbitrary
        return len(keys), keys.numpy()[order], None, flowshim.tensor(order.argsort(), dtype=flowshim.int32)

    def one_embedding_lookup(
        self, count, keys, table_ids, dtype, embedding_dtype, line, width, name, tables, state, seed
    ):
        self._in_turn(1)
        assert line == self.options["storage_dim"] and len(json.loads(state)) == line // width - 1
        assert json.loads(tables)["column_dims"] == [width] and name == self.options["name"]
        return flowshim.tensor(np.stack([self.lines.get(key, np.full(line, np.nan, "float32")) for key in keys]))

    def one_embedding_embedding_put(self, count, keys, lines, name, line):
        self._in_turn(2)
        self.lines.update(zip(keys, lines.numpy().copy()))


@pytest.fixture(params=["disk", "one_embedding"])
def make_table(request, tmp_path, device, monkeypatch):
    """Tables in each store, with a model of OneEmbedding's ops. test_on_gpu.py runs the real ones."""

    def modelled(table, kind, budgets):
        model = OneEmbeddingModel()
        monkeypatch.setattr(_one_embedding, "prims", model)
        monkeypatch.setattr(_one_embedding, "internal", model)
        monkeypatch.setattr(_one_embedding, "_QUERY_LIMIT", 16)
        shape = table.num_embeddings, table.embedding_dim
        plan = _module.plan(*shape, **{**budgets, "memory_budget": "1GB"})
        return _one_embedding.OneEmbeddingStore(table.path, *shape, plan, flowshim.device("cpu"))

    monkeypatch.setattr(_one_embedding.OneEmbeddingStore, "taken", _one_embedding.OneEmbeddingStore.taken)
    if request.param == "one_embedding":
        monkeypatch.setattr(LargeEmbedding, "_new_store", modelled)
    return lambda *shape, **options: LargeEmbedding(
        *shape, **{"path": tmp_path / "table", "store": "disk", "device": device, **options}
    )
