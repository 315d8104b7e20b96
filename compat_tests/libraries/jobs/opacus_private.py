# needs: opacus==1.6.0
"""A convolutional and a text model train with per-sample clipping and noise."""

import torch
from opacus import PrivacyEngine
from opacus.validators import ModuleValidator
from torch import nn

torch.manual_seed(0)
images = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2))
words = nn.Sequential(nn.Embedding(10, 4), nn.LayerNorm(4), nn.Flatten(), nn.Linear(20, 2))
result = []
for model, inputs in ((images, torch.randn(32, 1, 6, 6)), (words, torch.randint(10, (32, 5)))):
    model, engine = ModuleValidator.fix(model), PrivacyEngine(accountant="rdp")
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, torch.randint(2, (32,))), batch_size=8)
    model, optimizer, loader = engine.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.1),
        data_loader=loader,
        noise_multiplier=1.0,
        max_grad_norm=1.0,
    )
    for x, y in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        result.append(loss.item())
    result.append(float(engine.get_epsilon(1e-5)))
print("result:", result)
