# needs: zuko==1.6.0
"""Five conditional flows train and sample."""

import torch
import zuko

torch.manual_seed(0)
context = torch.randn(32, 2)
data = torch.randn(32, 3) * 0.5 + context[:, :1]
result = []
for kind in (zuko.flows.NSF, zuko.flows.MAF, zuko.flows.NICE, zuko.flows.NAF, zuko.flows.GF):
    flow = kind(3, 2, transforms=2, hidden_features=[16])
    optimizer = torch.optim.Adam(flow.parameters(), 0.01)
    for _ in range(3):
        optimizer.zero_grad()
        loss = -flow(context).log_prob(data).mean()
        loss.backward()
        optimizer.step()
    result += [loss.item(), flow(context[0]).sample((4,)).mean().item()]
print("result:", result)
