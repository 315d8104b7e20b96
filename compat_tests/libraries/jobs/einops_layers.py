# needs: einops==0.8.2
"""Its layers train in a mixer, and its functions pack, repeat and contract."""

import einops
import torch
from einops.layers.torch import EinMix, Rearrange, Reduce

torch.manual_seed(0)
images = torch.randn(4, 2, 4, 4)
model = torch.nn.Sequential(
    Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=2, q=2),
    EinMix("b t c -> b s c", weight_shape="t s", bias_shape="s", t=4, s=3),
    torch.nn.GELU(),
    Reduce("b s c -> b c", "max"),
)
optimizer, result = torch.optim.SGD(model.parameters(), 0.1), []
for _ in range(3):
    optimizer.zero_grad()
    loss = model(images).square().mean()
    loss.backward()
    optimizer.step()
    result.append(loss.item())
packed, shapes = einops.pack([images, einops.repeat(images[:, 0, 0, 0], "b -> b 3")], "b *")
result += (
    einops.einsum(packed, packed, "a n, b n -> a b")[0].tolist() + einops.unpack(packed, shapes, "b *")[1][0].tolist()
)
print("result:", result)
