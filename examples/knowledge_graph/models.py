"""TransE (Bordes et al., 2013) and TransH (Wang et al., 2014), written with the habits of older PyTorch."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class TransE(nn.Module):
    """A true triple has head + relation close to tail."""

    def __init__(self, entities: int, relations: int, dim: int, margin: float, p: int) -> None:
        super().__init__()
        self.margin, self.p = margin, p
        self.entities = nn.Embedding(entities, dim)
        self.relations = nn.Embedding(relations, dim)
        self.distance = nn.PairwiseDistance(p)
        nn.init.xavier_uniform_(self.entities.weight.data)
        nn.init.xavier_uniform_(self.relations.weight.data)

    def project(self, rows: torch.Tensor, relations: torch.Tensor) -> torch.Tensor:
        """Entities' rows as these relations see them."""
        return F.normalize(rows, p=2, dim=-1)

    def score(self, triples: torch.Tensor) -> torch.Tensor:
        heads, relations, tails = triples[:, 0], triples[:, 1], triples[:, 2]
        head = self.project(self.entities(heads), relations)
        tail = self.project(self.entities(tails), relations)
        return self.distance(head + self.relations(relations), tail)

    def forward(self, positive: torch.Tensor, negative: torch.Tensor) -> torch.Tensor:
        """The margin loss. `negative` holds one or more corrupted copies of `positive`, one after another."""
        gap = self.score(positive) - self.score(negative).view(-1, positive.size(0))
        return torch.mean(F.relu(input=gap + self.margin))


class TransH(TransE):
    """The same, on a hyperplane of each relation's own."""

    def __init__(self, entities: int, relations: int, dim: int, margin: float, p: int) -> None:
        super().__init__(entities, relations, dim, margin, p)
        self.normals = nn.Embedding(relations, dim)
        nn.init.xavier_uniform_(self.normals.weight.data)

    def project(self, rows: torch.Tensor, relations: torch.Tensor) -> torch.Tensor:
        normal = self.normals(relations)
        normal = normal / torch.norm(normal, p=2, dim=-1, keepdim=True)
        return F.normalize(rows - torch.sum(rows * normal, dim=-1, keepdim=True) * normal, p=2, dim=-1)
