# needs: pomegranate==1.1.2
"""Fits a mixture, a hidden Markov model and a Bayesian network."""

import torch
from pomegranate.bayesian_network import BayesianNetwork
from pomegranate.distributions import Exponential, Gamma, Normal
from pomegranate.gmm import GeneralMixtureModel
from pomegranate.hmm import DenseHMM

torch.manual_seed(0)
points = torch.cat([torch.randn(40, 2), torch.randn(40, 2) + 3])
mixture = GeneralMixtureModel([Normal(), Normal()], max_iter=5, random_state=0).fit(points)
sequences = torch.rand(6, 10, 2) * 3 + 0.1
chain = DenseHMM([Exponential(), Gamma()], max_iter=3, random_state=0).fit(sequences)
table = torch.randint(2, (60, 3))
network = BayesianNetwork(algorithm="chow-liu").fit(table)
fits = mixture.log_probability(points), chain.log_probability(sequences), network.log_probability(table)
print("result:", [fit.mean().item() for fit in fits] + [float(mixture.predict(points).sum())])
