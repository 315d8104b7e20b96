# needs: normflows==1.7.3
"""Trains a flow of five kinds of layer, saves and loads it, and samples."""

import normflows as nf
import torch

torch.manual_seed(0)
layers = [
    nf.flows.AffineCouplingBlock(nf.nets.MLP([1, 16, 2], init_zeros=True)),
    nf.flows.Permute(2, "swap"),
    nf.flows.ActNorm(2),
    nf.flows.AutoregressiveRationalQuadraticSpline(2, 1, 16),
    nf.flows.LULinearPermute(2),
    nf.flows.InvertibleAffine(2),
]
target = nf.distributions.TwoMoons()
model = nf.NormalizingFlow(nf.distributions.DiagGaussian(2), layers, target)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
result = []
for _ in range(4):
    optimizer.zero_grad()
    loss = model.forward_kld(target.sample(64)) + 0.01 * model.reverse_kld(16)
    loss.backward()
    optimizer.step()
    result.append(loss.item())
model.save("flow.pt")
model.load("flow.pt")
print("result:", result + model.sample(3)[1].tolist())
