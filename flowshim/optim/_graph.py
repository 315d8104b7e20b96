"""nn.Graph compiles the update into the graph, and for that it needs one of OneFlow's own optimizers."""

import functools
from typing import Any

from flowshim._backend import flow
from flowshim._core.errors import refuse
from flowshim.optim.optimizer import Optimizer

# The options that OneFlow computes as PyTorch does. RMSprop is left out: OneFlow adds eps under the root.
_OPTIONS = {
    "SGD": ("lr", "momentum", "weight_decay", "nesterov"),
    "Adam": ("lr", "betas", "eps", "weight_decay", "amsgrad"),
    "AdamW": ("lr", "betas", "eps", "weight_decay", "amsgrad"),
    "Adagrad": ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"),
}


def _kind(optimizer: Optimizer) -> str:
    name = type(optimizer).__name__
    if name not in _OPTIONS or not type(optimizer).__module__.startswith(("flowshim.optim", "torch.optim")):
        refuse(f"{name} in nn.Graph", f"OneFlow compiles only these as PyTorch computes them: {', '.join(_OPTIONS)}")
    return "AdamW" if optimizer.defaults.get("decoupled_weight_decay") else name


def to_oneflow(optimizer: Optimizer) -> Any:
    """OneFlow's optimizer with the same parameters and options, for nn.Graph and OneFlow's schedulers."""
    kind, groups = _kind(optimizer), []
    if any(state.get("step", 1) != 0 for state in optimizer.state.values() if state):
        refuse("an optimizer that has taken steps in nn.Graph", "its state would be lost")
    for group in optimizer.param_groups:
        for option in ("maximize", "dampening"):
            if group.get(option):
                refuse(f"{option} in nn.Graph", "OneFlow computes it differently")
        groups.append({"params": group["params"], **{option: group[option] for option in _OPTIONS[kind]}})
    return getattr(flow.optim, kind)(groups, **{option: optimizer.defaults[option] for option in _OPTIONS[kind]})


def install() -> None:
    add = flow.nn.Graph.add_optimizer

    @functools.wraps(add)
    def add_optimizer(graph: Any, optim: Any, **options: Any) -> None:
        if isinstance(optim, Optimizer):
            if "initial_lr" in optim.param_groups[0]:
                refuse("PyTorch's schedulers in nn.Graph", "give a OneFlow scheduler to optim.to_oneflow(optimizer)")
            optim = to_oneflow(optim)
        add(graph, optim, **options)

    flow.nn.Graph.add_optimizer = add_optimizer
