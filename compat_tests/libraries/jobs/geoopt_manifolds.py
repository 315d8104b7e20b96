# needs: geoopt==0.5.1
"""Riemannian Adam moves points on four manifolds, which are saved and loaded."""

import io

import geoopt
import torch

torch.manual_seed(0)
result = []
for manifold, shape in [
    (geoopt.PoincareBall(), (6, 3)),
    (geoopt.Lorentz(), (6, 3)),
    (geoopt.Sphere(), (6, 3)),
    (geoopt.SymmetricPositiveDefinite(), (2, 3, 3)),
]:
    start, goal = (manifold.projx(torch.randn(shape) * 0.2 + torch.eye(*shape[-2:]) * 0.5) for _ in range(2))
    points = geoopt.ManifoldParameter(start, manifold=manifold)
    optimizer = geoopt.optim.RiemannianAdam([points], 0.02, stabilize=2)
    for _ in range(4):
        optimizer.zero_grad()
        loss = manifold.dist(points, goal).square().mean()
        loss.backward()
        optimizer.step()
    file = io.BytesIO()
    torch.save(points, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=False)
    result += [loss.item(), loaded.manifold.dist(loaded, goal).sum().item()]
print("result:", result)
