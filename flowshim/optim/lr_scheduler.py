"""Learning-rate schedulers. Their attributes are PyTorch's, because those are what a checkpoint holds."""

from flowshim.optim._schedules.base import LRScheduler, _LRScheduler
from flowshim.optim._schedules.combined import ChainedScheduler, SequentialLR
from flowshim.optim._schedules.cyclic import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from flowshim.optim._schedules.decay import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from flowshim.optim._schedules.plateau import ReduceLROnPlateau
from flowshim.optim.optimizer import Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "Optimizer",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
    "_LRScheduler",
]

for _name in set(__all__) - {"Optimizer"}:
    globals()[_name].__module__ = __name__  # where PyTorch looks for them in a pickle
