# needs: e3nn==0.6.0
"""Trains an equivariant layer on points, and rotates its input."""

import torch
from e3nn import nn, o3

torch.manual_seed(0)
harmonics = o3.Irreps.spherical_harmonics(2)
gate = nn.Gate("4x0e", [torch.tanh], "2x0e", [torch.sigmoid], "2x1o")
product, linear = o3.FullyConnectedTensorProduct(harmonics, harmonics, gate.irreps_in), o3.Linear(gate.irreps_out, "1o")


def predict(points):
    features = o3.spherical_harmonics(harmonics, points, True, "component")
    return linear(gate(product(features, features.mean(0, True))))


points, result = torch.randn(10, 3), []
optimizer = torch.optim.Adam([*product.parameters(), *linear.parameters()], 0.05)
for _ in range(3):
    loss = (predict(points) - points).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    result.append(loss.item())
print("result:", result + predict(points @ o3.rand_matrix().T)[0].tolist())
