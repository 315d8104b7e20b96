"""flowshim's tensors are OneFlow's: they work with its functions, and inside nn.Graph."""

import subprocess
import sys

PROGRAM = """
import numpy as np
import pytest
import flowshim as torch
import oneflow
from flowshim import nn
from flowshim.nn import functional as F

x = torch.randn(3, 4, requires_grad=True)
oneflow.nn.Linear(4, 2)(oneflow.tanh(x)).norm().backward()
assert isinstance(oneflow.ones(1), torch.Tensor) and x.grad.abs().sum() > 0


class Busy(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv, self.norm = nn.Embedding(9, 4), nn.Conv1d(5, 5, 3, padding=1), nn.BatchNorm1d(5)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, ids):
        self.calls += 1
        h = self.norm(self.conv(self.table(ids)))
        h += torch.arange(4.0).mul_(0.1)
        h[:, 0] = h[:, 1].clone() * 2
        h[..., 1:3].tanh_()
        h = F.layer_norm(F.gelu(h), (4,)).masked_fill(ids.unsqueeze(-1) == 0, 0)
        h = F.scaled_dot_product_attention(h, h, h, is_causal=True)
        far = F.pairwise_distance(F.normalize(h, dim=-1), h.flip(1)).logsumexp(1) + h.max(1).values.diagonal().sum()
        return far.mean() + F.cross_entropy(h.mean(1), ids[:, 0] % 4) + torch.cdist(h, h * 2, 1).clamp(max=3).mean()


class Step(oneflow.nn.Graph):
    def __init__(self, model):
        super().__init__()
        self.model = model
        self.add_optimizer(torch.optim.SGD(model.parameters(), lr=0.05))

    def build(self, ids):
        loss = self.model(ids)
        loss.backward()
        return loss


def train(make_step):
    torch.manual_seed(0)
    model = Busy()
    step = make_step(model)
    losses = [step(torch.randint(9, (3, 5))).item() for _ in range(4)]
    return [*losses, model.calls.item(), *model.norm.running_var.tolist()]


def eager(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    def step(ids):
        optimizer.zero_grad()
        loss = model(ids)
        loss.backward()
        optimizer.step()
        return loss

    return step


np.testing.assert_allclose(train(eager), train(Step), rtol=1e-4)

held = Busy()
Step(held)(torch.randint(9, (3, 5)))
with pytest.raises(NotImplementedError, match="nn.Graph"):
    held.conv.weight.detach().share_memory_()

# Ops now run on OneFlow's own thread, and must still not race with NumPy.
array, work = np.zeros(500_000, "float32"), torch.ones(400, 400)
shared, copies = torch.from_numpy(array), []
for i in range(5):
    work = work @ work / 400
    shared += 1
    assert array[-1] == i + 1
    copies.append(shared * 1)
    array[0] = -1
    array[0] = i + 1
assert [copy[0].item() for copy in copies] == [1, 2, 3, 4, 5]
"""


def test_functions_graphs_and_the_scheduler_thread(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=200, cwd=tmp_path)
    assert done.returncode == 0, done.stderr[-3000:]
