# needs: pytorch-optimizer==4.1.1
"""Twenty optimizers take steps on one model, across a saved state."""

import copy

import pytorch_optimizer
import torch
from torch import nn

NAMES = """adabelief adabound adafactor adamp adan ademamix adopt came lamb lars lion madgrad novograd prodigy ranger
shampoo sm3 stableadamw tiger yogi"""
torch.manual_seed(0)
start, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), torch.randn(16, 4)
result = []
for name in NAMES.split():
    model = copy.deepcopy(start)
    optimizer = pytorch_optimizer.load_optimizer(name)(model.parameters(), lr=0.01)
    for step in range(6):
        optimizer.zero_grad()
        loss = (model(x) - x).square().mean()
        loss.backward()
        optimizer.step()
        if step == 2:
            torch.save(optimizer.state_dict(), "state.pt")
            optimizer.load_state_dict(torch.load("state.pt", weights_only=False))
    result += [loss.item(), (model[0].weight - start[0].weight).norm().item()]
print("result:", result)
