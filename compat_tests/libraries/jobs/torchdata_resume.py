# needs: torchdata==0.11.0
"""A stateful loader resumes in the middle of an epoch, with and without workers, and a graph of nodes batches."""

import torch
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

torch.manual_seed(0)
data, result = torch.arange(12.0), []
for workers in (0, 2):
    first, second = (StatefulDataLoader(data, batch_size=3, shuffle=True, num_workers=workers) for _ in range(2))
    result += next(iter(first)).tolist()
    second.load_state_dict(first.state_dict())
    result += torch.cat(list(second)).tolist()
source = nodes.MapStyleWrapper(data, torch.utils.data.RandomSampler(data))
result += torch.cat(list(nodes.Loader(nodes.Mapper(nodes.Batcher(source, 4), torch.stack)))).tolist()
print("result:", result)
