"""What each release stores. Its pickles name the classes here, so this module and they must keep their names."""

import collections

import numpy as np

import flowshim as torch
from compat_tests.oracle import randn
from flowshim import nn
from flowshim.embedding import LargeEmbedding

DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


class Tagged(torch.Tensor):
    pass


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 4, padding_idx=0)
        self.recurrent = nn.LSTM(4, 2, batch_first=True)
        self.attention = nn.MultiheadAttention(2, 1, batch_first=True)
        self.layers = nn.Sequential(nn.Conv1d(3, 2, 1, bias=False), nn.BatchNorm1d(2), nn.Tanh(), nn.Flatten())
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.words.weight
        self.scales = nn.ParameterList([nn.Parameter(torch.ones(5))])
        self.register_buffer("offset", torch.arange(5.0), persistent=False)

    def forward(self, ids):
        hidden = self.recurrent(self.words(ids))[0]
        return self.head(self.layers(self.attention(hidden, hidden, hidden)[0])) * self.scales[0] + self.offset


def _values(seed=0):
    return torch.tensor(randn(2, 3, seed=seed))


def _noted(tensor):
    tensor.note, tensor.companion = "kept", torch.arange(2)
    return tensor


def _with_a_history():
    """Whatever flowshim keeps about views, writes and saved tensors must not spoil a pickle."""
    base = _values()
    (base * _values(1).requires_grad_()).sum().backward()
    view = base[:, 1:]
    view.mul_(2)
    return [base, view]


def tensors():
    parameter = nn.Parameter(_values())
    return {
        **{name: (_values().abs() * 9).to(getattr(torch, name)) for name in DTYPES},
        "scalar": torch.tensor(2**60 + 1),
        "empty": torch.zeros(0, 3),
        "transposed": _values().t(),
        "requires_grad": _values().requires_grad_(),
        "parameter": parameter,
        "frozen": nn.Parameter(_values(), requires_grad=False),
        "subclass": _values().as_subclass(Tagged),
        "attributes": _noted(_values()),
        "parameter_with_attributes": _noted(nn.Parameter(_values())),
        "subclass_with_attributes": _noted(_values().as_subclass(Tagged)),
        "history": _with_a_history(),
        "sparse": torch.sparse_coo_tensor([[0, 1, 1], [2, 0, 0]], [1.0, 2.0, 3.0], (2, 3)),
        "facts": collections.OrderedDict(dtype=torch.bfloat16, device=torch.device("cpu"), size=parameter.shape),
    }


def untrained():
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 3)


def train(model, optimizer, scheduler):
    """Two steps on batches from the random stream. Returns the losses."""
    losses = []
    for _ in range(2):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(torch.randint(5, (6, 3))), torch.randint(5, (6,)))
        loss.backward()
        optimizer.step()
        scheduler.step()
        losses.append(loss.item())
    return losses


def table(path):
    """With its optimizer. Most of its rows are never written, and come from the stored seed."""
    made = LargeEmbedding(40, 3, path=path, store="disk", sparse=True)
    return made, torch.optim.SparseAdam(made.parameters(), 0.1)


def train_table(made, optimizer, seed):
    for ids in np.random.default_rng(seed).integers(12, size=(3, 5)):
        optimizer.zero_grad()
        made(torch.tensor(ids)).sin().sum().backward()
        optimizer.step()
    return made.to_dense().tolist()
