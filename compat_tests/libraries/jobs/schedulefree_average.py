# needs: schedulefree==1.4.1
"""Its AdamW, RAdam and SGD train, and switch to their averaged weights."""

import schedulefree
import torch

torch.manual_seed(0)
x, result = torch.randn(16, 4), []
for kind in (schedulefree.AdamWScheduleFree, schedulefree.RAdamScheduleFree, schedulefree.SGDScheduleFree):
    model = torch.nn.Linear(4, 2)
    optimizer = kind(model.parameters(), lr=0.05, weight_decay=0.1)
    optimizer.train()
    for _ in range(8):
        optimizer.zero_grad()
        (model(x) - x[:, :2]).square().mean().backward()
        optimizer.step()
    optimizer.eval()
    result += model.weight.flatten().tolist()
print("result:", result)
