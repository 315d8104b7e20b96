# needs: torchsde==0.2.6
"""Fits a neural SDE with three solvers and the adjoint method."""

import torch
import torchsde
from torch import nn


class Equation(nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self):
        super().__init__()
        self.drift, self.spread = nn.Linear(3, 3), nn.Parameter(torch.rand(3))

    def f(self, t, y):
        return self.drift(y).tanh()

    def g(self, t, y):
        return (y * self.spread).sigmoid()


torch.manual_seed(0)
equation, result = Equation(), []
optimizer = torch.optim.Adam(equation.parameters(), 0.05)
for solve, method in [(torchsde.sdeint, "euler"), (torchsde.sdeint, "srk"), (torchsde.sdeint_adjoint, "milstein")] * 2:
    noise = torchsde.BrownianInterval(0, 1, (8, 3), entropy=1, levy_area_approximation="space-time")
    loss = solve(equation, torch.ones(8, 3), torch.linspace(0, 1, 4), noise, method, dt=0.1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    result.append(loss.item())
print("result:", result)
