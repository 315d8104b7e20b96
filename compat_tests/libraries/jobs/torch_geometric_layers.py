# needs: torch-geometric==2.8.1
"""Layers run forward and backward on edge lists and on sparse matrices."""

import torch
import torch_geometric.transforms as T
from torch_geometric import EdgeIndex, nn, utils
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import DataLoader

torch.manual_seed(0)
graphs = [Data(torch.randn(n, 4), utils.erdos_renyi_graph(n, 0.5), y=torch.tensor([n % 2])) for n in (5, 6, 7, 8)]
torch.save(graphs, "graphs.pt")
batch = next(iter(DataLoader(torch.load("graphs.pt", weights_only=False), 4, num_workers=1)))
x, edges, kinds = batch.x, batch.edge_index, torch.randint(3, (batch.num_edges,))
csr = T.ToSparseTensor(layout=torch.sparse_csr)(batch.clone()).adj_t
coo = utils.to_torch_coo_tensor(edges, size=len(x))
typed = EdgeIndex(edges, sparse_size=(len(x), len(x))).sort_by("col")[0]
degrees = torch.bincount(utils.degree(edges[1], len(x), torch.long))
result = []
for layer, arguments in [
    *((nn.GCNConv(4, 3), [graph]) for graph in (edges, csr, coo, typed)),
    *((nn.SAGEConv(4, 3, aggr), [csr]) for aggr in ("mean", "max")),
    (nn.GATv2Conv(4, 3, 2), [csr]),
    (nn.GraphConv(-1, 3), [typed]),
    (nn.TransformerConv(4, 3), [edges]),
    (nn.ChebConv(4, 3, 3), [edges]),
    (nn.RGCNConv(4, 3, 3, num_bases=2), [edges, kinds]),
    (nn.PNAConv(4, 4, ["mean", "min", "std"], ["identity", "amplification"], degrees), [edges]),
    (nn.GENConv(4, 3, learn_t=True), [edges]),
    (nn.GIN(4, 8, 2, jk="lstm", norm="batch_norm"), [edges]),
    (nn.GraphUNet(4, 8, 3, 2), [edges]),
    (nn.Set2Set(4, 2), [batch.batch]),
    (nn.aggr.MedianAggregation(), [batch.batch]),
    (nn.GraphNorm(4), [batch.batch]),
]:
    features = x.clone().requires_grad_()
    loss = layer(features, *arguments).square().mean()
    loss.backward()
    result += [loss.item(), features.grad.abs().sum().item()]

dense, mask = utils.to_dense_batch(x, batch.batch)
pooled = nn.dense_diff_pool(dense, utils.to_dense_adj(edges, batch.batch), torch.randn(4, 8, 2), mask)
walked = T.Compose([T.AddRandomWalkPE(3), T.TwoHop(), T.GCNNorm()])(graphs[3])
train, _, _ = T.RandomLinkSplit(is_undirected=True)(graphs[3])
result += [pooled[2].item(), walked.random_walk_pe.sum().item(), walked.edge_weight.sum().item(), train.num_edges]

mixed = HeteroData({"user": {"x": x}, "item": {"x": x[:, :2]}})
mixed["user", "likes", "item"].edge_index = edges
mixed = T.ToUndirected()(mixed)
result.append(nn.HGTConv(-1, 4, mixed.metadata())(mixed.x_dict, mixed.edge_index_dict)["item"].sum().item())
print("result:", result)
