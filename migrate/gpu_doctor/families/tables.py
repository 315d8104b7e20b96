"""OneEmbedding's stores. Their files go to the working folder, which is a temporary one."""

import errno
import tempfile
from functools import partial

import flowshim as fs
from flowshim.embedding import LargeEmbedding, _self_test

from ..trial import ALLOWED, Skipped, Trials, difference


def _self_test_of(store: str) -> None:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        try:
            _self_test.check(store, fs.cuda.current_device(), folder)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            raise Skipped(f"{error.strerror}: set TMPDIR to a folder on a disk") from None


def _training() -> float:
    batches, tables = fs.randint(5000, [4, 2000]), []
    for store, device in (("disk", "cpu"), ("one_embedding", "cuda")):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            for half in batches.to(device).split(2):  # the second goes on from the snapshot of the first
                with LargeEmbedding(5000, 20, path=folder, store=store, device=device, seed=0) as table:
                    optimizer = fs.optim.Adagrad(table.parameters(), 0.5, initial_accumulator_value=1.0)
                    for ids in half:
                        optimizer.zero_grad()
                        table(ids).square().sum().backward()
                        optimizer.step()
                    table.save_snapshot()
                    tables.append(table.to_dense())
    return difference("the table", tables[3], tables[1], ALLOWED[fs.float32])


def trials() -> Trials:
    for store in ("device_mem", "cached_host_mem", "cached_ssd"):
        yield f"the {store} store", partial(_self_test_of, store)
    yield "training, and resuming from a snapshot", _training
