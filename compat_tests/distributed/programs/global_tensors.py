"""flowshim's ops on OneFlow's global tensors, against PyTorch on the whole tensor. Every rank checks."""

import numpy as np
import torch

import flowshim
from compat_tests.oracle import randn

import oneflow  # isort: skip

RANK, SIZE = max(0, oneflow.env.get_rank()), oneflow.env.get_world_size()
EVERYWHERE, BROADCAST = oneflow.placement.all("cpu"), oneflow.sbp.broadcast
IDS = np.array([3, 0, 3, 1, 4])
OPS = """x.norm() | x.norm(1,1) | t.norm(x,3,(0,2),True) | t.linalg.norm(x,dim=0) |
    x.norm(float('inf'),-1) | F.normalize(x,dim=0) | F.normalize(x,1,1) | F.pairwise_distance(x,x*x) |
    F.pairwise_distance(x,x.flip(0),1) | x.logsumexp(0) | t.logsumexp(x,(1,3),True) | x.permute(2,0,3,1) |
    F.pixel_shuffle(x,2) | t.ones_like(x)*x | x[1] | x[-1,2] | x[1:4,::2] | x[...,None,1] | x[ids] |
    x[split_ids] | x[:,ids%4] | x[split_ids,split_ids%4] | x[[0,2]] | x[x>0] | x[x[:,0,0,0]>0] |
    x.index_select(0,split_ids) | F.embedding(split_ids,x.flatten(1)) | x.gather(1,(x>0).long()) |
    x.mean(0) | x.softmax(1) | (x@x.transpose(2,3)).relu() | F.cross_entropy(x.flatten(1),split_ids) |
    F.margin_ranking_loss(x,x*x,t.ones_like(x),1.0) | t.cat([x,x*2],1)""".split("|")


def spread(array, sbp):
    return flowshim.tensor(array).to_global(EVERYWHERE, BROADCAST).to_global(sbp=sbp)


def compute(framework, text, make, sbp):
    x = make(randn(5, 4, 2, 3), sbp).requires_grad_()
    names = {"ids": make(IDS, BROADCAST), "split_ids": make(IDS, oneflow.sbp.split(0))}
    result = eval(text.strip(), {"t": framework, "F": framework.nn.functional, "x": x, **names})
    (result * make(randn(*result.shape, seed=1), BROADCAST)).sum().backward()
    return result.detach().numpy(), x.grad.numpy()


problems = []
for sbp in (BROADCAST, oneflow.sbp.split(0), oneflow.sbp.split(1)):
    for text in OPS:
        try:
            wanted = compute(torch, text, lambda array, _: torch.tensor(array), sbp)
            for got, want in zip(compute(flowshim, text, spread, sbp), wanted):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)
                assert got.shape == want.shape
        except Exception as error:
            problems.append(f"{text.strip()} under {sbp}: {error!r:.300}")

flowshim.manual_seed(RANK)
for sbp in (BROADCAST, oneflow.sbp.split(0)):
    order = flowshim.randperm(50, placement=EVERYWHERE, sbp=sbp).to_global(sbp=BROADCAST).to_local()
    by_rank = order[None].to_global(EVERYWHERE, oneflow.sbp.split(0)).numpy()
    if sorted(order.tolist()) != list(range(50)) or order.tolist() == list(range(50)) or (by_rank != by_rank[0]).any():
        problems.append(f"randperm under {sbp}: {by_rank}")

layer = flowshim.nn.Linear(3, 2).to_global(EVERYWHERE, BROADCAST)
twin, rows = torch.nn.Linear(3, 2), randn(6, 3)
twin.load_state_dict({name: torch.tensor(value.numpy()) for name, value in layer.state_dict().items()})
for framework, model, x in ((flowshim, layer, spread(rows, oneflow.sbp.split(0))), (torch, twin, torch.tensor(rows))):
    optimizer = framework.optim.Adam(model.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
np.testing.assert_allclose(layer.weight.detach().numpy(), twin.weight.detach().numpy(), atol=1e-5)

assert not problems, "\n".join(problems)
print(f"rank {RANK} passed", flush=True)
