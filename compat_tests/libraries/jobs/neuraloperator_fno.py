# needs: neuraloperator==2.0.0
"""Trains a Fourier operator, dense and factorized, and runs it on a finer grid."""

import torch
from neuralop import H1Loss, LpLoss
from neuralop.models import FNO
from neuralop.training import AdamW

torch.manual_seed(0)
x, result = torch.randn(4, 1, 16, 16), []
for options in ({}, {"factorization": "tucker", "rank": 0.5, "implementation": "factorized"}):
    model = FNO(n_modes=(6, 6), in_channels=1, out_channels=1, hidden_channels=8, n_layers=2, **options)
    optimizer = AdamW(model.parameters(), 1e-2)
    for _ in range(3):
        y = model(x)
        loss = H1Loss(d=2)(y, x.cumsum(-1)) + LpLoss(d=2)(y, x.cumsum(-1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        result.append(loss.item())
    torch.save(model.state_dict(), "model.pt")
    model.load_state_dict(torch.load("model.pt", weights_only=False))
    result.append(model(torch.randn(1, 1, 24, 24)).std().item())
print("result:", result)
