"""torch.optim: optimizers and learning-rate schedulers."""

from flowshim.optim import _graph, lr_scheduler, swa_utils
from flowshim.optim._adafactor import Adafactor
from flowshim.optim._graph import to_oneflow
from flowshim.optim._muon import Muon
from flowshim.optim.adadelta import Adadelta
from flowshim.optim.adagrad import Adagrad
from flowshim.optim.adam import Adam
from flowshim.optim.adamax import Adamax
from flowshim.optim.adamw import AdamW
from flowshim.optim.asgd import ASGD
from flowshim.optim.lbfgs import LBFGS
from flowshim.optim.nadam import NAdam
from flowshim.optim.optimizer import Optimizer
from flowshim.optim.radam import RAdam
from flowshim.optim.rmsprop import RMSprop
from flowshim.optim.rprop import Rprop
from flowshim.optim.sgd import SGD
from flowshim.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
    "to_oneflow",
]

_graph.install()
