"""CPU work stays with the plugin, and on the calling thread, after ranks or an nn.Graph have used the scheduler."""

import sys

import numpy as np

import flowshim as torch
from flowshim import _native

import oneflow  # isort: skip


class Graph(oneflow.nn.Graph):
    def build(self, x):
        return x + 1


x = torch.ones(4, 4)
if sys.argv[1] == "graph":
    x = Graph()(x)
else:
    torch.distributed.init_process_group("gloo")
    torch.distributed.all_reduce(x)

before = _native.plugin.calls_taken()
y = (x @ x).tanh().t() * x
assert _native.plugin.calls_taken() - before == 4
np.testing.assert_allclose(y.numpy(), 2)

# Nothing waits for an op of OneFlow's own, so NumPy sees all of its result only if it ran here.
array = np.zeros(1 << 21, "float32")
shared = oneflow.from_numpy(array)
for count in range(1, 6):
    oneflow._C.add(shared, 1, inplace=True)
    assert array[-1] == count
print(f"rank {oneflow.env.get_rank()} passed", flush=True)
