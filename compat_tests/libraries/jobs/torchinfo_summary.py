# needs: torchinfo==1.8.0 torchvision==0.29.1
"""Summarises a convolutional and a recurrent model, one of them pruned."""

import torch
import torchvision
from torch.nn.utils import prune
from torchinfo import summary

torch.manual_seed(0)
network = torchvision.models.resnet18()
prune.l1_unstructured(network.conv1, "weight", 0.5)
result = []
for model, size in ((network, (1, 3, 64, 64)), (torch.nn.LSTM(4, 8, 2), (5, 2, 4))):
    found = summary(model, size, verbose=0)
    result += [
        found.total_params,
        found.total_mult_adds,
        found.total_output_bytes,
        found.total_param_bytes,
        found.total_input // 1024,
    ]
print("result:", [float(each) for each in result])
