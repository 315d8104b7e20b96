# needs: pytorch-metric-learning==2.9.0
"""Trains an embedding with several losses and miners, and scores its neighbours."""

import torch
from pytorch_metric_learning import distances, losses, miners
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator
from pytorch_metric_learning.utils.inference import CustomKNN

torch.manual_seed(0)
labels = torch.arange(32) % 4
x, model, result = torch.randn(32, 10) + labels[:, None] * 0.5, torch.nn.Linear(10, 6), []
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for criterion, miner in [
    (losses.TripletMarginLoss(), miners.TripletMarginMiner(type_of_triplets="semihard")),
    (losses.MultiSimilarityLoss(), miners.MultiSimilarityMiner()), (losses.ContrastiveLoss(), miners.BatchHardMiner()),
    (losses.MarginLoss(), miners.DistanceWeightedMiner()), (losses.NTXentLoss(), None), (losses.SupConLoss(), None),
    (losses.ArcFaceLoss(4, 6), None), (losses.ProxyAnchorLoss(4, 6), None), (losses.CircleLoss(), None),
    (losses.FastAPLoss(), None), (losses.CrossBatchMemory(losses.NTXentLoss(), 6, 48), None),
]:  # fmt: skip
    embeddings = model(x)
    loss = criterion(embeddings, labels, miner and miner(embeddings, labels))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    result.append(loss.item())
scorer = AccuracyCalculator(exclude=("NMI", "AMI"), knn_func=CustomKNN(distances.CosineSimilarity()))
print("result:", result + list(scorer.get_accuracy(model(x).detach(), labels).values()))
