# needs: torchdiffeq==0.2.5
"""Fits a neural ODE with several solvers and the adjoint method, and finds an event."""

import torch
from torch import nn
from torchdiffeq import odeint, odeint_adjoint, odeint_event


class Field(nn.Sequential):
    def forward(self, t, y):
        return super().forward(y)


torch.manual_seed(0)
field, start, times = Field(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2)), torch.randn(8, 2), torch.linspace(0, 2, 6)
optimizer, result = torch.optim.RMSprop(field.parameters(), 1e-3), []
for solve, method in [
    (odeint, "dopri5"),
    (odeint_adjoint, "dopri5"),
    (odeint, "rk4"),
    (odeint, "bosh3"),
    (odeint, "implicit_adams"),
]:
    loss = (solve(field, start, times, method=method, rtol=1e-5, atol=1e-6) - times[:, None, None].sin()).abs().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    result.append(loss.item())
state = torch.tensor([10.0, 0.0], requires_grad=True)
landing, _ = odeint_event(lambda t, y: torch.stack([y[1], t * 0 - 9.8]), state, times[0], event_fn=lambda t, y: y[0])
print("result:", [*result, landing.item(), *torch.autograd.grad(landing, state)[0].tolist()])
