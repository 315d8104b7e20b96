"""What speed.py times. A case takes a Kit and returns a step, which returns the tensors to compare."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

Step = Callable[[], list[Any]]


class Kit:
    """A framework, and data that is the same on every framework."""

    def __init__(self, torch: Any, device: str) -> None:
        self.torch, self.nn, self.F, self.device = torch, torch.nn, torch.nn.functional, device
        self.rng = np.random.default_rng(7)

    def floats(self, *shape: int, dtype: str = "float32") -> Any:
        return self.torch.tensor(self.rng.standard_normal(shape, dtype=np.float32).astype(dtype)).to(self.device)

    def labels(self, high: int, *shape: int) -> Any:
        return self.torch.tensor(self.rng.integers(high, size=shape)).to(self.device)

    def prepared(self, model: Any) -> Any:
        model = model.to(self.device)
        with self.torch.no_grad():
            for name, parameter in sorted(model.named_parameters()):
                shape = tuple(parameter.shape)
                if len(shape) > 1:
                    parameter.copy_(self.floats(*shape) / math.sqrt(math.prod(shape[1:])))
                else:
                    parameter.copy_(self.floats(*shape) * 0.1 + name.endswith("weight") * 1.0)
        return model

    def training(self, model: Any, loss: Callable[[], Any], rule: str, **options: Any) -> Step:
        optimizer = getattr(self.torch.optim, rule)(self.prepared(model).parameters(), **options)

        def step() -> list[Any]:
            optimizer.zero_grad()
            value = loss()
            value.backward()
            optimizer.step()
            return [value]

        return step

    def classifying(self, model: Any, x: Any, rule: str, **options: Any) -> Step:
        labels = self.labels(10, x.shape[0])
        return self.training(model, lambda: self.F.cross_entropy(model(x), labels), rule, **options)


def translation(kit: Kit, projected: bool, rule: str) -> Step:
    """TransE or TransH at the size of FB15k-237."""
    entities, relations, width, batch = 14_541, 237, 200, 2048
    sizes = {"entity": entities, "relation": relations, **({"plane": relations} if projected else {})}
    tables = kit.nn.ModuleDict({name: kit.nn.Embedding(size, width) for name, size in sizes.items()})
    heads, tails, wrong_tails = (kit.labels(entities, batch) for _ in range(3))
    links = kit.labels(relations, batch)
    distance = kit.nn.PairwiseDistance(p=2)

    def point(ids: Any) -> Any:
        x = kit.F.normalize(tables["entity"](ids), dim=1)
        if not projected:
            return x
        normal = kit.F.normalize(tables["plane"](links), dim=1)
        return x - normal * (x * normal).sum(1, keepdim=True)

    def loss() -> Any:
        moved = point(heads) + tables["relation"](links)
        return kit.F.relu(1 + distance(moved, point(tails)) - distance(moved, point(wrong_tails))).mean()

    return kit.training(tables, loss, rule, lr=0.01)


def perceptron(kit: Kit) -> Step:
    nn = kit.nn
    model = nn.Sequential(nn.Linear(300, 400), nn.Tanh(), nn.Linear(400, 400), nn.ReLU(), nn.Linear(400, 10))
    return kit.classifying(model, kit.floats(64, 300), "Adam", lr=1e-4)


def image_classifier(kit: Kit, separable: bool) -> Step:
    nn, layers, before = kit.nn, [], 3
    for width in (24, 48, 96):
        if separable and before > 3:
            layers += [nn.Conv2d(before, before, 3, padding=1, groups=before), nn.Conv2d(before, width, 1)]
        else:
            layers += [nn.Conv2d(before, width, 3, padding=1)]
        layers += [nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2)]
        before = width
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 10))
    return kit.classifying(model, kit.floats(12, 3, 48, 48), "SGD", lr=1e-3, momentum=0.9)


def language_model(kit: Kit) -> Step:
    nn, torch = kit.nn, kit.torch
    words, batch, length, heads, width = 1000, 4, 96, 6, 192
    square = {name: nn.Linear(width, width, bias=False) for name in ("query", "key", "value", "mix")}
    parts = nn.ModuleDict(square)
    parts.update({"words": nn.Embedding(words, width), "norm": nn.LayerNorm(width), "guess": nn.Linear(width, words)})
    parts["feed"] = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 768), nn.GELU(), nn.Linear(768, width))
    text, following = kit.labels(words, batch, length), kit.labels(words, batch * length)
    future = torch.tensor(np.triu(np.ones((length, length), bool), 1)).to(kit.device)

    def loss() -> Any:
        x = parts["words"](text)
        normed = parts["norm"](x)
        q, k, v = (
            parts[n](normed).view(batch, length, heads, -1).permute(0, 2, 1, 3) for n in ("query", "key", "value")
        )
        scores = (q @ k.transpose(2, 3) * (width / heads) ** -0.5).masked_fill(future, -1e9)
        x = x + parts["mix"]((scores.softmax(-1) @ v).permute(0, 2, 1, 3).reshape(x.shape))
        return kit.F.cross_entropy(parts["guess"](x + parts["feed"](x)).flatten(0, 1), following)

    return kit.training(parts, loss, "AdamW", lr=1e-4, weight_decay=0.01)


def recurrent(kit: Kit, kind: str) -> Step:
    layer = getattr(kit.nn, kind)(50, 100, num_layers=2)
    x, target = kit.floats(40, 20, 50), kit.floats(40, 20, 100)
    return kit.training(layer, lambda: kit.F.mse_loss(layer(x)[0], target), "Adam", lr=1e-4)


def tiny_ops(kit: Kit) -> Step:
    """600 ops on six numbers: the cost of a call."""
    start, gain = kit.floats(2, 3), kit.floats(3)

    def step() -> list[Any]:
        x = start
        for _ in range(100):
            x = (kit.torch.sigmoid(x * gain) - 0.5).reshape(3, 2).t() + start
        return [x]

    return step


MODELS: dict[str, Callable[[Kit], Step]] = {
    "TransE, SGD": functools.partial(translation, projected=False, rule="SGD"),
    "TransH, Adam": functools.partial(translation, projected=True, rule="Adam"),
    "MLP": perceptron,
    "CNN": functools.partial(image_classifier, separable=False),
    "CNN, depthwise": functools.partial(image_classifier, separable=True),
    "Transformer": language_model,
    "LSTM": functools.partial(recurrent, kind="LSTM"),
    "GRU": functools.partial(recurrent, kind="GRU"),
    "tiny ops": tiny_ops,
}


def single_op(kit: Kit, function: Callable[..., Any], shapes: Any, backward: bool, dtype: str) -> Step:
    inputs = [kit.floats(*shape, dtype=dtype).requires_grad_(backward) for shape in shapes]
    if not backward:
        return lambda: [function(kit, *inputs)]
    seed = kit.floats(*function(kit, *inputs).shape, dtype=dtype)

    def step() -> list[Any]:
        for x in inputs:
            x.grad = None
        function(kit, *inputs).backward(seed)
        return [x.grad for x in inputs]

    return step


OPS: dict[str, Callable[[Kit], Step]] = {}


def add_op(name: str, function: Callable[..., Any], *shapes: tuple[int, ...], dtype: str = "float32") -> None:
    for suffix, backward in (("", False), (" +grad", True)):
        OPS[name + suffix] = functools.partial(
            single_op, function=function, shapes=shapes, backward=backward, dtype=dtype
        )


ROWS = (20_000, 100)
for p in (1, 2):
    add_op(f"norm p={p}", lambda kit, x, p=p: kit.torch.norm(x, p, 1), ROWS)
    add_op(f"pairwise_distance p={p}", lambda kit, a, b, p=p: kit.F.pairwise_distance(a, b, p), ROWS, ROWS)
    add_op(f"cdist p={p}", lambda kit, a, b, p=p: kit.torch.cdist(a, b, p), (256, 100), (2000, 100))
for size in ((1000, 130, 17), (1000, 100, 10, 10), (1000, 100, 200), (100, 1000, 25, 40)):
    for bits in (32, 16):
        label = f"logsumexp {'x'.join(map(str, size))} f{bits}"
        add_op(label, lambda kit, x: kit.torch.logsumexp(x, 1), size, dtype=f"float{bits}")
add_op("normalize", lambda kit, x: kit.F.normalize(x), ROWS)
add_op("multiply by a column", lambda kit, x, column: x * column, ROWS, (ROWS[0], 1))
add_op("sum over rows", lambda kit, x: x.sum(0), ROWS)
add_op("tanh", lambda kit, x: kit.torch.tanh(x), ROWS)
add_op("gelu", lambda kit, x: kit.F.gelu(x), ROWS)
add_op("softmax", lambda kit, x: kit.torch.softmax(x, 1), ROWS)
add_op("layer_norm", lambda kit, x, w, b: kit.F.layer_norm(x, (100,), w, b), ROWS, (100,), (100,))
add_op("matmul", lambda kit, a, b: a @ b, (500, 700), (700, 600))
add_op("conv2d", lambda kit, x, w: kit.F.conv2d(x, w, padding=1), (8, 48, 30, 30), (48, 48, 3, 3))
add_op("max_pool2d", lambda kit, x: kit.F.max_pool2d(x, 3, 2, 1), (8, 48, 60, 60))
