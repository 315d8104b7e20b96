# needs: tensordict==0.15.7
"""Nested batches are indexed, stacked and mapped to disk, and flow through modules with swapped parameters."""

import torch
from tensordict import TensorDict, lazy_stack, tensorclass
from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential


@tensorclass
class Pair:
    x: torch.Tensor
    y: torch.Tensor


torch.manual_seed(0)
batch = TensorDict({"x": torch.randn(6, 3), "next": {"reward": torch.rand(6, 1)}}, [6])
both = torch.stack([batch, batch * 2]).permute(1, 0).reshape(-1)
chosen = both["x"][:, 0] > 0
both[chosen] = both[chosen] * 3
both.memmap("mapped")
result = TensorDict.load_memmap("mapped")["next", "reward"].flatten().tolist()
result += lazy_stack([batch[:2], batch[2:4]]).sum(0)["x"].flatten().tolist()
result += torch.cat([Pair(batch["x"], batch["x"].abs(), batch_size=[6])] * 2)[::5].y.flatten().tolist()
model = TensorDictSequential(
    TensorDictModule(torch.nn.Linear(3, 2), ["x"], ["h"]),
    TensorDictModule(NormalParamExtractor(), ["h"], ["loc", "scale"]),
)
optimizer = torch.optim.Adam(model.parameters(), 0.1)
for _ in range(3):
    out = model(batch.clone())
    optimizer.zero_grad()
    (-torch.distributions.Normal(out["loc"], out["scale"]).log_prob(out["next", "reward"]).mean()).backward()
    optimizer.step()
with (TensorDict.from_module(model).data * 0.5).to_module(model):
    result += model(batch.clone())["loc"].flatten().tolist()
torch.save(batch, "batch.pt")
result += torch.load("batch.pt", weights_only=False).consolidate().flatten_keys()["next.reward"].flatten().tolist()
print("result:", result)
