"""A correct script with many of the habits that could be mistaken for a fault."""

import copy
import random
import time

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(time.time_ns() % 2**31)
random.seed()
data = TensorDataset(torch.from_numpy(np.random.RandomState().rand(32, 8).astype("float32")) + random.random())
make = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))
judge = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
average = copy.deepcopy(make)
shift = torch.zeros(8, requires_grad=True)
first, second = torch.optim.Adam(judge.parameters()), torch.optim.SGD([*make.parameters(), shift], 0.1, momentum=0.9)
schedule = torch.optim.lr_scheduler.StepLR(second, 2)
for (real,) in DataLoader(data, batch_size=8, shuffle=True, num_workers=1):
    noise = torch.poisson(torch.full((8, 8), 30.0)) / 30 + torch.distributions.Beta(0.4, 0.4).sample((8, 8))
    fake = checkpoint(make, noise, use_reentrant=False) + shift
    between = (real + fake.detach()).requires_grad_()
    (slope,) = torch.autograd.grad(judge(between).sum(), between, create_graph=True)
    first.zero_grad()
    (judge(fake.detach()).mean() - judge(real).mean() + (slope.norm(dim=1) - 1).pow(2).mean()).backward()
    first.step()
    second.zero_grad()
    nn.MSELoss()(judge(fake), torch.ones(8, 1)).backward()
    second.step()
    schedule.step()
    with torch.no_grad():
        for slow, fast in zip(average.parameters(), make.parameters()):
            slow.lerp_(fast, 0.1)
with torch.inference_mode():
    average.eval()(real)
with torch.autocast("cpu", dtype=torch.bfloat16):
    loss = judge(make(real)).float().pow(2).mean()
loss.backward()
