"""nn.Graph changes how OneFlow runs ops for good, so it is tried in a process of its own."""

import subprocess
import sys

PROGRAM = """
import flowshim as torch
import oneflow
from flowshim import nn


class Scaled(nn.Linear):
    @property
    def gain(self):
        return self.bias.sum()

    def forward(self, x):
        return super().forward(x) * self.gain


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 4)
        self.blocks = nn.ModuleList([nn.Sequential(Scaled(4, 4), nn.LayerNorm(4), nn.GELU()), oneflow.nn.Linear(4, 4)])
        self.heads = nn.ModuleDict({"out": nn.utils.weight_norm(nn.Linear(4, 1))})
        self.shifts = nn.ParameterList([torch.ones(4)])
        self.heads["absent"] = None

    def forward(self, ids):
        x = self.table(ids) + self.shifts[0]
        for block in self.blocks:
            x = block(x)
        return self.heads["out"](x).square().mean()


class Training(oneflow.nn.Graph):
    def __init__(self, model, optimizer):
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer)

    def build(self, ids):
        loss = self.model(ids)
        loss.backward()
        return loss


ids = torch.tensor([1, 4, 4, 6])
kinds = {"SGD": {"momentum": 0.9, "nesterov": True}, "Adam": {"amsgrad": True}, "AdamW": {}, "Adagrad": {"lr_decay": 1}}
for kind, options in kinds.items():
    torch.manual_seed(0)
    eager, compiled = Model(), Model()
    compiled.load_state_dict(eager.state_dict())
    make = lambda model: getattr(torch.optim, kind)(model.parameters(), lr=0.02, weight_decay=0.1, **options)
    optimizer, graph = make(eager), Training(compiled, make(compiled))
    for step in range(5):
        optimizer.zero_grad()
        loss = eager(ids)
        loss.backward()
        optimizer.step()
        got = graph(ids).item()
        assert abs(got - loss.item()) < 1e-5, (kind, step, got, loss.item())
    assert torch.allclose(compiled.table.weight, eager.table.weight, atol=1e-5), kind
try:
    Training(eager, torch.optim.RMSprop(eager.parameters()))
except NotImplementedError as error:
    print(error)
"""


def test_a_graph_trains_as_eager_code_does():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "RMSprop in nn.Graph" in done.stdout
