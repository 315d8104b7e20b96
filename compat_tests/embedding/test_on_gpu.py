"""The real OneEmbedding, with --device cuda. A process can have one such table, so each case gets a process."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import sys
from compat_tests.embedding.test_table import LargeEmbedding, assert_trains_as_pytorch

path, store, rows, device_budget, host_budget, call = sys.argv[1:]
budgets = {"memory_budget": device_budget, "host_memory_budget": host_budget}
table = LargeEmbedding(int(rows), 8, path=path, store="one_embedding", device="cuda", normalize=2, **budgets)
assert table.plan.store == store, table.plan
assert_trains_as_pytorch(table, call, "cuda", normalize=2)
trained = table.to_dense()
table.save_snapshot()
table.weight.zero_()
table.load_snapshot()
assert table.to_dense().equal(trained)
table.close()
assert LargeEmbedding(int(rows), 8, path=path, store="disk", normalize=2).to_dense().allclose(trained)
"""


@pytest.mark.parametrize("call", ["SGD(p,0.1)", "Adagrad(p,0.1)", "SparseAdam(p,0.01)"])
@pytest.mark.parametrize(
    "plan",
    [
        ("device_mem", "100000", "1GB", "1GB"),
        ("cached_host_mem", "100000", "8MB", "1GB"),
        ("cached_ssd", "100000", "2MB", "4MB"),
    ],
)
def test_each_store_trains_as_pytorch(device, tmp_path, plan, call):
    if device != "cuda":
        pytest.skip("needs --device cuda")
    command = [sys.executable, "-c", PROGRAM, tmp_path, *plan, call]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
