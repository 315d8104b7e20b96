# needs: accelerate==1.15.0
"""Trains with accumulation and a saved state, then loads the weights into an empty model with offloading."""

import accelerate
import torch
from torch import nn


def network():
    return nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.SiLU(), nn.Dropout(0.2), nn.Linear(16, 1))


accelerate.utils.set_seed(0)
accelerator, inputs, model = accelerate.Accelerator(gradient_accumulation_steps=2), torch.randn(32, 6), network()
loader = torch.utils.data.DataLoader(inputs, batch_size=8, shuffle=True)
model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters(), 0.02), loader)
result = []
for after in (accelerator.save_state, print, accelerator.load_state, print):
    for batch in loader:
        with accelerator.accumulate(model):
            loss = (model(batch) - batch[:, :1].sin()).square().mean()
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
    result.append(loss.item())
    after("state")
accelerator.save_model(model, "weights", max_shard_size=300)
with accelerate.init_empty_weights():
    empty = network().eval()
places = {"0": "cpu", "1": "disk", "4": "disk"}
loaded = accelerate.load_checkpoint_and_dispatch(empty, "weights", device_map=places, offload_folder="offload")
print("result:", result + loaded(inputs[:4]).flatten().tolist())
