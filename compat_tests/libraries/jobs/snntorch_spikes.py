# needs: snntorch==1.0.0
"""Trains a spiking network through a surrogate gradient."""

import snntorch
import torch
from snntorch import functional, spikegen, surrogate, utils
from torch import nn

torch.manual_seed(0)
images, labels = torch.rand(8, 1, 6, 6), torch.randint(3, (8,))
net = nn.Sequential(
    nn.Conv2d(1, 4, 3),
    snntorch.Leaky(0.9, 0.5, surrogate.fast_sigmoid(), init_hidden=True, learn_beta=True),
    nn.Flatten(),
    nn.Linear(64, 3),
    snntorch.Synaptic(0.8, 0.9, init_hidden=True, output=True),
)
optimizer, result = torch.optim.Adam(net.parameters(), 0.01), []
for _ in range(4):
    utils.reset(net)
    spikes = torch.stack([net(frame)[0] for frame in spikegen.rate(images, 8)])
    loss = functional.ce_rate_loss()(spikes, labels) + functional.mse_count_loss()(spikes, labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    result += [loss.item(), float(functional.accuracy_rate(spikes, labels))]
print("result:", result)
