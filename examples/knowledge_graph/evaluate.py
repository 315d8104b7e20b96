"""Filtered link prediction: each test triple's head, and its tail, ranked among all entities."""

from collections import defaultdict

import numpy as np
import torch
from models import TransE
from torch.autograd import Variable
from tqdm import tqdm
from triples import Graph


def evaluate(model: TransE, graph: Graph, batch_size: int = 256) -> dict[str, float]:
    known = defaultdict(list)
    for head, relation, tail in np.concatenate([graph.train, graph.valid, graph.test]).tolist():
        known[head, relation, 1].append(tail)
        known[tail, relation, -1].append(head)
    device = model.entities.weight.device
    ranks = []
    with torch.no_grad():
        for relation in tqdm(
            np.unique(graph.test[:, 1]).tolist(), desc="ranking", unit="relation", leave=False, disable=None
        ):
            index = Variable(torch.LongTensor([relation])).to(device)
            candidates = model.project(model.entities.weight, index)
            triples = graph.test[graph.test[:, 1] == relation]
            for batch in np.array_split(triples, -(-len(triples) // batch_size)):
                for given, wanted, sign in ((batch[:, 0], batch[:, 2], 1), (batch[:, 2], batch[:, 0], -1)):
                    rows = candidates[torch.from_numpy(given.copy()).to(device)]
                    distances = torch.cdist(rows + sign * model.relations(index), candidates, p=model.p).cpu().numpy()
                    for row, entity, answer in zip(distances, given.tolist(), wanted.tolist()):
                        ranks.append(filtered_rank(row, answer, known[entity, relation, sign]))
    rank = np.array(ranks)
    return {"mrr": float(np.mean(1 / rank)), **{f"hits@{k}": float(np.mean(rank <= k)) for k in (1, 3, 10)}}


def filtered_rank(distances: np.ndarray, answer: int, true_answers: list[int]) -> float:
    """Other true answers do not count against it. Ties share their places, so a constant score earns nothing."""
    own = distances[answer]
    if np.isnan(own):
        return len(distances)
    others = np.delete(distances, true_answers)
    return 1 + np.count_nonzero(others < own) + np.count_nonzero(others == own) / 2
