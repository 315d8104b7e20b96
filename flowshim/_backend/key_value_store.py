"""One of OneEmbedding's stores, as lines of float32 under int64 keys."""

import contextlib
import ctypes
import itertools
import json
import os
import threading
from collections.abc import Iterator
from typing import Any

from . import C, flow, internal
from .symbols import WORD, library, word_at

_MANAGER = "_ZZN7oneflow9SingletonINS_9embedding16EmbeddingManagerEvE7GetPPtrEvE3ptr"
_FLOAT32 = 2
_numbers = itertools.count()


def _op(kind: str, inputs: str, outputs: str, **attributes: int | str) -> Any:
    """An op of this store's own. Those behind OneFlow's functions stay with the first store that they meet."""
    builder = internal.one.OpBuilder(kind)
    for name in inputs.split():
        builder.input(name, 1)
    for name in outputs.split():
        builder.output(name, 1)
    for name, value in attributes.items():
        field = "data_type" if name == "dtype" else "string" if isinstance(value, str) else "int64"
        builder.attr(name, f"at_{field}: {json.dumps(value)}")
    return builder.build()


def _first_result(op: Any, *inputs: Any) -> Any:
    """OneFlow has no plain way to run an op that was built in Python. This one passes any inputs on."""
    return C.dispatch_crop_mirror_normalize_from_uint8(op, list(inputs), mean=[], std=[])


def _destroy(name: str) -> None:
    """OneFlow never removes a store. This takes it from its node in the manager's map, and runs its destructor."""
    manager = ctypes.c_size_t.in_dll(library, _MANAGER).value  # null once OneFlow has shut down
    node = manager and word_at(manager + 2 * WORD).value
    while node and ctypes.string_at(word_at(node + WORD).value) != name.encode():
        node = word_at(node).value
    if node:
        owner = word_at(node + 3 * WORD)
        store, owner.value = owner.value, 0
        ctypes.PYFUNCTYPE(None, ctypes.c_size_t)(word_at(word_at(store).value + WORD).value)(store)


class KeyValueStore:
    """A lookup or a put ignores its input `num_unique_ids`, and asks what `unique_key_value_pair` counted in its call
    of the same number. So each has a counting op to itself, and reads need no put to keep in step.
    """

    def __init__(self, options: dict[str, Any], line: int, most_keys: int, device: Any) -> None:
        """`options` come from one of oneflow.one_embedding's make_*_store_options, for this rank alone."""
        self._name, self._process, self._lock = f"flowshim_{next(_numbers)}", os.getpid(), threading.Lock()
        # Each number twice: the counting op's hash table has only as many slots as it is given keys.
        self._pairs = C.arange(0, 2 * most_keys, 1, dtype=flow.int64, device=device) // 2
        self._table_ids = C.constant((most_keys,), 0, dtype=flow.uint8, device=device)
        self._line = line
        self._ops = self._new_ops()
        settings = {"name": self._name, "parallel_num": 1, "storage_dim": line, "kv_store": options["kv_store"]}
        types = {"key_type_size": 8, "value_type_size": 4, "value_type": "oneflow.float32"}
        internal.OneEmbeddingHandler(json.dumps(settings | types), device.index, 0, 1)

    def _new_ops(self) -> dict[str, Any]:
        named, line = {"embedding_name": self._name}, self._line
        counted = "num_unique unique_keys unique_values inverse_indices"
        zeros = {"columns": [{"initializer": flow.one_embedding.make_constant_initializer(0)}]}
        return {
            "count reads": _op("unique_key_value_pair", "keys", counted, **named),
            "count writes": _op("unique_key_value_pair", "keys", counted, **named),
            "put": _op("embedding_put", "num_unique_ids unique_ids unique_embeddings", "", line_size=line, **named),
            "lookup": _op(
                "embedding_lookup",
                "num_unique_ids unique_ids table_ids",
                "unique_values",
                dtype=_FLOAT32,
                line_size=line,
                embedding_size=line,
                embedding_tables=json.dumps({"tables": [zeros], "column_dims": [line]}),
                state_initializer="",
                **named,
            ),
        }

    @contextlib.contextmanager
    def _query(self, counter: str, length: int) -> Iterator[Any]:
        with self._lock:
            try:
                yield _first_result(self._ops[counter], self._pairs[: 2 * length])
            except BaseException:  # such as Ctrl-C between the two calls, which leaves them out of step
                self._ops = self._new_ops()
                raise
            finally:
                internal.eager.Sync()  # the scheduler orders ops by their tensors, and knows nothing of the store

    def get(self, keys: Any) -> Any:
        """Keys may repeat. A key that was never put gives zeros."""
        with self._query("count reads", len(keys)) as count:
            return _first_result(self._ops["lookup"], count, keys, self._table_ids[: len(keys)])

    def put(self, keys: Any, lines: Any) -> None:
        """Keys are distinct."""
        with self._query("count writes", len(keys)) as count:
            C.dispatch_sgd_update(self._ops["put"], [count, keys, lines])  # as `_first_result`, for an op with none

    def free(self) -> None:
        if self._ops and os.getpid() == self._process:
            with self._lock:
                self._ops = {}
                _destroy(self._name)
