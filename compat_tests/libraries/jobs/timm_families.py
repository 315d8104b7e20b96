# needs: timm==1.0.32
"""Trains small models of several families with timm's own optimizers, mixup and averaging."""

import timm
import torch
from timm.data import Mixup
from timm.loss import SoftTargetCrossEntropy
from timm.optim import create_optimizer_v2
from timm.utils import ModelEmaV3, random_seed

random_seed(0)
result = []
for name, rule, options in [
    ("test_resnet", "lamb", {}), ("test_convnext", "adamw", {}), ("test_efficientnet_gn", "rmsproptf", {}),
    ("test_nfnet", "lars", {}), ("test_vit3", "lion", {"img_size": 64}), ("test_mambaout", "adabelief", {}),
    ("swin_tiny_patch4_window7_224", "adan", {"img_size": 64, "embed_dim": 12, "depths": (2, 2), "num_heads": (2, 2)}),
    ("eva02_tiny_patch14_224", "adafactorbv", {"img_size": 64, "patch_size": 16, "depth": 1}),
]:  # fmt: skip
    model = timm.create_model(name, num_classes=5, drop_path_rate=0.1, **options)
    optimizer, average = create_optimizer_v2(model, rule, 1e-3, 0.01), ModelEmaV3(model, 0.5)
    for _ in range(2):
        images, labels = Mixup(0.8, 1.0, num_classes=5)(torch.rand(4, 3, 64, 64), torch.arange(4))
        loss = SoftTargetCrossEntropy()(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        average.update(model)
    result += [loss.item(), average.module(images).std().item()]
print("result:", result)
