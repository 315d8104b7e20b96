"""Opens the table that training.py left, takes an Adagrad step, and saves the rows under the second argument."""

import sys

import numpy as np

import flowshim
from flowshim.embedding import LargeEmbedding

table = LargeEmbedding(51, 8, path=sys.argv[1], normalize=2, read_only=True, store="disk")
np.testing.assert_array_equal(table.to_dense().numpy(), np.load(f"{sys.argv[1]}.npy"))
optimizer = flowshim.optim.Adagrad(table.parameters(), 0.1)
table(flowshim.arange(51)).sum().backward()
optimizer.step()
rank = table._group.rank()
np.save(f"{sys.argv[2]}-{rank}.npy", table.to_dense().numpy())
assert optimizer.state[table.weight]["step"] == 31
print(f"rank {rank} passed", flush=True)
