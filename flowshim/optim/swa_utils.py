"""Stochastic weight averaging and exponential moving averages of a model."""

import copy
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.nn.modules.batchnorm import _BatchNorm
from flowshim.nn.modules.module import Module
from flowshim.optim._schedules.base import LRScheduler, per_group
from flowshim.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]


def _equal_weights(average: Tensor, current: Tensor, count: Any) -> Tensor:
    return average + (current - average) / (count + 1)


def _decaying_weights(decay: float, average: Tensor, current: Tensor, count: Any) -> Tensor:
    return average * decay + current * (1 - decay)


def _each(rule: Callable[..., Tensor], averages: list[Tensor], currents: list[Tensor], count: Any) -> None:
    with fs.no_grad():
        for average, current in zip(averages, currents):
            average.copy_(rule(average, current, count))


def get_swa_avg_fn() -> Callable[..., Tensor]:
    return _equal_weights


def get_ema_avg_fn(decay: float = 0.999) -> Callable[..., Tensor]:
    if not 0 <= decay <= 1:
        raise ValueError(f"Invalid decay value {decay} provided. Please provide a value in [0,1] range.")
    return partial(_decaying_weights, decay)


def get_swa_multi_avg_fn() -> Callable[..., None]:
    return partial(_each, _equal_weights)


def get_ema_multi_avg_fn(decay: float = 0.999) -> Callable[..., None]:
    return partial(_each, get_ema_avg_fn(decay))


class AveragedModel(Module):
    def __init__(
        self, model: Module, device: Any = None, avg_fn: Any = None, multi_avg_fn: Any = None, use_buffers: bool = False
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("Only one of avg_fn and multi_avg_fn should be provided")
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", fs.tensor(0, device=device))
        self.avg_fn = avg_fn
        self.multi_avg_fn = multi_avg_fn
        self.use_buffers = use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        own, given = ([t.detach() for t in (*m.parameters(), *m.buffers())] for m in (self.module, model))
        given = [current.to(average.device) for average, current in zip(own, given)]
        averaged = len(own) if self.use_buffers else len(list(model.parameters()))
        if self.n_averaged == 0:
            averaged = 0
        elif own:
            update = self.multi_avg_fn or partial(_each, self.avg_fn or _equal_weights)
            update(own[:averaged], given[:averaged], self.n_averaged.to(own[0].device))
        for average, current in zip(own[averaged:], given[averaged:]):
            average.copy_(current)
        self.n_averaged += 1


def update_bn(loader: Iterable, model: Module, device: Any = None) -> None:
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    for module in momenta:
        module.reset_running_stats()
        module.momentum = None
    model.train()
    with fs.no_grad():
        for batch in loader:
            input = batch[0] if isinstance(batch, (list, tuple)) else batch
            model(input if device is None else input.to(device))
    for module, momentum in momenta.items():
        module.momentum = momentum
    model.train(was_training)


class SWALR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: Any,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear") or anneal_epochs < 0:
            raise ValueError("anneal_strategy must be 'cos' or 'linear', and anneal_epochs at least 0")
        for group, rate in zip(optimizer.param_groups, per_group("swa_lr", optimizer, swa_lr)):
            group["swa_lr"] = rate
        self._anneal_strategy = anneal_strategy
        self.anneal_epochs = anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _way_left(self, step: int) -> float:
        done = max(0, min(1, step / self.anneal_epochs)) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[Any]:
        before, now = self._way_left(self._step_count - 2), self._way_left(self._step_count - 1)
        kept = now / before if before else 0
        return [goal + (rate - goal) * kept for rate, goal in zip(self._group_rates(), self._group_rates("swa_lr"))]
