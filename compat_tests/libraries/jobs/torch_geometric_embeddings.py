# needs: torch-geometric==2.8.1
"""Knowledge-graph models, pooling, transforms and an explainer."""

import pickle

import torch
import torch_geometric.transforms as T
from torch_geometric import EdgeIndex, nn, utils
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import RandomNodeLoader

torch.manual_seed(0)
edges = utils.erdos_renyi_graph(20, 0.3)
data = pickle.loads(pickle.dumps(Data(torch.randn(20, 4), edges, y=torch.randint(2, (20,)))))
kinds, result = torch.randint(3, (data.num_edges,)), []
for kind in (nn.TransE, nn.ComplEx, nn.RotatE, nn.DistMult):
    model = kind(20, 3, 8)
    model.loss(edges[0], kinds, edges[1]).backward()
    result += [model.node_emb.weight.grad.abs().sum().item(), model.test(edges[0], kinds, edges[1], 20, log=False)[1]]

typed = pickle.loads(pickle.dumps(EdgeIndex(edges, sparse_size=(20, 20), sort_order="row")))
result += [(typed @ data.x).sum().item(), typed.matmul(typed)[1].sum().item(), typed.to_sparse_csr()._nnz()]
result.append(nn.LightGCN(20, 4, 2)(utils.to_torch_csc_tensor(edges).t(), edges).sum().item())
result.append(nn.LabelPropagation(2, 0.9)(data.y, edges, mask=torch.arange(20) < 8).sum().item())
result.append(nn.ASAPooling(4)(data.x, edges)[0].sum().item())
result.append(nn.SAGPooling(4)(data.x, edges)[0].sum().item())
result.append(nn.EdgePooling(4)(data.x, edges, torch.zeros(20).long())[0].sum().item())
result.append(nn.GPSConv(4, nn.GCNConv(4, 4), 2)(data.x, edges).square().sum().item())
result.append(T.SIGN(2)(data).x2.sum().item())
result.append(T.GDC(sparsification_kwargs=dict(method="topk", k=3, dim=0))(data).edge_attr.square().sum().item())
result.append(sum(part.num_edges for part in RandomNodeLoader(data, 2, shuffle=True)))
result.append(utils.softmax(data.x, ptr=torch.tensor([0, 5, 20])).square().sum().item())

settings = dict(mode="multiclass_classification", task_level="node", return_type="raw")
explainer = Explainer(nn.GAT(4, 8, 2, 2), GNNExplainer(5), "model", settings, "attributes", "object")
result.append(explainer(data.x, edges, index=3).edge_mask.sum().item())
print("result:", result)
