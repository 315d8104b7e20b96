"""The plain PyTorch script that models.py has verified: one model, trained on noisy class patterns."""

import importlib
import importlib.util
import itertools
import json
import sys

import torch

CLASSES, BATCH = 10, 4


def build(source: str, builder: str, options: dict) -> torch.nn.Module:
    if source == "torchvision":
        return importlib.import_module("torchvision.models").get_model(builder, num_classes=CLASSES, **options)
    if source == "timm":
        return importlib.import_module("timm").create_model(builder, num_classes=CLASSES, **options)
    spec = importlib.util.spec_from_file_location("authors_model", source)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, builder)(num_classes=CLASSES, **options)


def main(source: str, builder: str, side: str, options: str) -> None:
    torch.manual_seed(0)
    model = build(source, builder, json.loads(options))
    patterns = torch.randn(CLASSES, 3, int(side), int(side))
    optimizer: torch.optim.Optimizer
    if any(isinstance(module, torch.nn.LayerNorm) for module in model.modules()):
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.05)
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)
    for _ in itertools.count():
        labels = torch.randint(CLASSES, (BATCH,))
        outputs = model(patterns[labels] + torch.randn_like(patterns[:BATCH]))
        heads = outputs if isinstance(outputs, tuple) else (outputs,)
        loss = sum(torch.nn.functional.cross_entropy(logits, labels) for logits in heads)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
