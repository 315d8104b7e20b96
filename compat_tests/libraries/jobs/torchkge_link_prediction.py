# needs: torchkge==0.17.7
"""Five knowledge-graph models train, and are ranked."""

import numpy as np
import pandas
import torch
from torchkge import KnowledgeGraph, models
from torchkge.evaluation import LinkPredictionEvaluator
from torchkge.sampling import BernoulliNegativeSampler
from torchkge.utils import DataLoader, MarginLoss

torch.manual_seed(0)
triples = np.unique(np.random.default_rng(0).integers([30, 30, 4], size=(300, 3)), axis=0)
graph = KnowledgeGraph(pandas.DataFrame(triples, columns=["from", "to", "rel"]))
sampler, result = BernoulliNegativeSampler(graph), []
for kind in (models.TransEModel, models.TransHModel, models.ComplExModel, models.HolEModel, models.RESCALModel):
    model = kind(8, graph.n_ent, graph.n_rel)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for heads, tails, relations in DataLoader(graph, 100):
        optimizer.zero_grad()
        loss = MarginLoss(0.5)(*model(heads, tails, relations, *sampler.corrupt_batch(heads, tails, relations)))
        loss.backward()
        optimizer.step()
    model.normalize_parameters()
    evaluator = LinkPredictionEvaluator(model, graph)
    evaluator.evaluate(100, verbose=False)
    result += [loss.item(), evaluator.mean_rank()[1]]
print("result:", result)
