# needs: botorch==0.16.1
"""Fits a Gaussian process, and optimizes an acquisition function."""

import torch
from botorch.acquisition import LogExpectedImprovement, qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood

torch.manual_seed(0)
x = torch.rand(12, 2, dtype=torch.float64)
y = 1 - (x - 0.5).norm(dim=-1, keepdim=True) + 0.05 * torch.randn(12, 1, dtype=torch.float64)
model = SingleTaskGP(x, y, input_transform=Normalize(2))
fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
bounds = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
best, value = optimize_acqf(LogExpectedImprovement(model, y.max()), bounds, q=1, num_restarts=3, raw_samples=16)
batch = qLogExpectedImprovement(model, y.max())(x[:4].view(2, 2, 2) * 0.9)
print("result:", [*model.covar_module.lengthscale.flatten().tolist(), *best[0].tolist(), value.item(), *batch.tolist()])
