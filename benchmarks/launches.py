"""Kernel launches and waits for the GPU in one training step, on flowshim and on OneFlow's own layers.

    compat_tests/simulated_cuda/simulate python -m benchmarks.launches

A launch is anything that is queued on the GPU's stream, and a wait is a copy to the host.
"""

import importlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from types import ModuleType

import numpy as np

from compat_tests.simulated_cuda import counted, launches

Step = Callable[[], None]
random = np.random.default_rng(0)


def _labels(torch: ModuleType, high: int, *shape: int) -> object:
    return torch.tensor(random.integers(high, size=shape)).cuda()


def _trainer(optimizer: object, loss: Callable[[], object]) -> Step:
    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def transe(torch: ModuleType) -> Step:
    nn, F = torch.nn, torch.nn.functional
    entities, relations = tables = nn.ModuleList([nn.Embedding(500, 32), nn.Embedding(7, 32)]).cuda()
    relation, ends = _labels(torch, 7, 64), [_labels(torch, 500, 64) for _ in range(4)]

    def loss() -> object:
        head, tail, false_head, false_tail = (F.normalize(entities(ids), dim=-1) for ids in ends)
        shift = relations(relation)
        true, false = (F.pairwise_distance(a + shift, b) for a, b in ((head, tail), (false_head, false_tail)))
        return F.relu(true - false + 1).mean()

    return _trainer(torch.optim.Adam(tables.parameters()), loss)


def resnet(torch: ModuleType) -> Step:
    nn = torch.nn

    def layer(inputs: int) -> list[object]:
        return [nn.Conv2d(inputs, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)]

    blocks = [nn.Sequential(*layer(8), nn.ReLU(), *layer(8)) for _ in range(8)]
    stem = nn.Sequential(*layer(3), nn.ReLU(), nn.MaxPool2d(2))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
    model = nn.ModuleList([stem, *blocks, head]).cuda()
    images, labels = torch.randn(2, 3, 12, 12).cuda(), _labels(torch, 5, 2)

    def loss() -> object:
        x = stem(images)
        for block in blocks:
            x = (x + block(x)).relu()
        return nn.functional.cross_entropy(head(x), labels)

    return _trainer(torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), loss)


def transformer(torch: ModuleType) -> Step:
    nn = torch.nn

    class Block(nn.Module):  # OneFlow has no attention layer
        def __init__(self) -> None:
            super().__init__()
            self.project = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 96))
            self.weigh = nn.Sequential(nn.Softmax(-1), nn.Dropout(0.1))
            self.merge = nn.Linear(32, 32)
            self.feed = nn.Sequential(
                nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32), nn.Dropout(0.1)
            )

        def forward(self, x: object) -> object:
            query, key, value = self.project(x).reshape(4, 8, 3, 2, 16).permute(2, 0, 3, 1, 4).unbind(0)
            heads = self.weigh(query @ key.transpose(2, 3) / 4) @ value
            x = x + self.merge(heads.transpose(1, 2).flatten(2))
            return x + self.feed(x)

    model = nn.Sequential(nn.Embedding(50, 32), Block(), Block(), nn.Linear(32, 50)).cuda()
    tokens, following = _labels(torch, 50, 4, 8), _labels(torch, 50, 32)
    return _trainer(
        torch.optim.AdamW(model.parameters()),
        lambda: nn.functional.cross_entropy(model(tokens).reshape(32, 50), following),
    )


def lstm(torch: ModuleType) -> Step:
    model, inputs = torch.nn.LSTM(16, 16).cuda(), torch.randn(12, 2, 16).cuda()
    return _trainer(torch.optim.SGD(model.parameters(), lr=0.01), lambda: model(inputs)[0].mean())


MODELS = {"TransE, Adam": transe, "ResNet, momentum": resnet, "Transformer, AdamW": transformer, "LSTM, SGD": lstm}


def count(framework: str, model: str) -> tuple[int, int]:
    step = MODELS[model](importlib.import_module(framework))
    for _ in range(2):  # the first steps make the optimizer's state
        step()
    with counted() as counts:
        step()
    return launches(counts), counts["device_to_host"]


def count_apart(framework: str) -> list[tuple[int, int]]:
    """In a process of its own, since flowshim changes OneFlow. Some of OneFlow's kernels have no twin."""
    command, environment = (
        [sys.executable, "-m", __spec__.name, framework],
        {**os.environ, "SIMULATED_CUDA_BLANKS": "1"},
    )
    return json.loads(subprocess.check_output(command, env=environment, timeout=300).splitlines()[-1])


def main() -> None:
    print("| Step | Launches | OneFlow's | Waits | OneFlow's |\n|---|--:|--:|--:|--:|")
    for model, ours, theirs in zip(MODELS, count_apart("flowshim"), count_apart("oneflow")):
        print(f"| {model} | {ours[0]} | {theirs[0]} | {ours[1]} | {theirs[1]} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps([count(sys.argv[1], model) for model in MODELS]))
    else:
        main()
