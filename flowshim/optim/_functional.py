"""The optimizers as functions of lists of tensors, which third-party optimizers call."""

from collections.abc import Callable
from typing import Any

import flowshim as fs
from flowshim._core.errors import refuse, require
from flowshim.optim._rule import Group, RuleOptimizer, State

_OPTIONS = {"maximize": False, "decoupled_weight_decay": False}
# PyTorch's name for a list, and the key of its tensors in a parameter's state, where that is not the singular.
_KEYS = {"state_steps": "step", "state_sums": "sum", "momentum_buffer_list": "momentum_buffer"}


def _step(rule: RuleOptimizer, parameter: fs.Tensor, grad: fs.Tensor, state: State, group: Group) -> None:
    if parameter.is_complex():
        rule._apply_rule_to_halves(parameter, grad, state, group)
    elif grad.is_sparse:
        rule._apply_sparse_rule(parameter, grad, state, group)
    else:
        rule._apply_rule(parameter, grad, state, group)


def _functional(name: str, lists: str, options: str, **fixed: bool) -> Callable[..., None]:
    """`lists` and `options` name the positional arguments that follow the parameters and their gradients."""
    positional = ["params", "d_p_list" if name == "SGD" else "grads", *lists.split(), *options.split()]

    def update(*args: object, **kwargs: object) -> None:
        given: dict[str, Any] = {**dict(zip(positional, args)), **kwargs}
        group = {**_OPTIONS, **given, **fixed}
        require(len(args) <= len(positional), f"{name.lower()}() got too many positional arguments", TypeError)
        if group.get("differentiable") or group.get("grad_scale") is not None or group.get("found_inf") is not None:
            refuse(f"{name.lower()}() with differentiable, grad_scale or found_inf", "it makes a plain step")
        group["betas"] = group.get("beta1"), group.get("beta2")
        group["etas"] = group.get("etaminus"), group.get("etaplus")
        group["step_sizes"] = group.get("step_size_min"), group.get("step_size_max")
        columns = {_KEYS.get(key, key[:-1]): given[key] for key in lists.split() if given[key]}
        rule = object.__new__(getattr(fs.optim, name))
        with fs.no_grad():
            for index, (parameter, grad) in enumerate(zip(group["params"], group[positional[1]])):
                state = {key: column[index] for key, column in columns.items()}
                _step(rule, parameter, grad, state, group)
                for key, column in columns.items():  # a rule may have replaced a tensor
                    if column[index] is None:
                        column[index] = state[key]
                    elif state[key] is not column[index]:
                        column[index].copy_(state[key])

    update.__name__ = update.__qualname__ = name.lower()
    return update


_ADAM = "exp_avgs exp_avg_sqs max_exp_avg_sqs state_steps"
_ADAM_OPTIONS = "foreach capturable differentiable fused grad_scale found_inf has_complex"
_USUAL = "foreach maximize differentiable capturable has_complex"

adam = _functional("Adam", _ADAM, f"{_ADAM_OPTIONS} decoupled_weight_decay")
adamw = _functional("AdamW", _ADAM, _ADAM_OPTIONS, decoupled_weight_decay=True)
sgd = _functional("SGD", "momentum_buffer_list", "has_sparse_grad foreach fused grad_scale found_inf")
rmsprop = _functional("RMSprop", "square_avgs grad_avgs momentum_buffer_list state_steps", _USUAL)
adamax = _functional("Adamax", "exp_avgs exp_infs state_steps", _USUAL)
asgd = _functional("ASGD", "axs mus etas state_steps", _USUAL)
adadelta = _functional(
    "Adadelta", "square_avgs acc_deltas state_steps", "capturable foreach differentiable has_complex"
)
adagrad = _functional(
    "Adagrad", "state_sums state_steps", "fused grad_scale found_inf has_sparse_grad foreach differentiable has_complex"
)
nadam = _functional(
    "NAdam",
    "exp_avgs exp_avg_sqs mu_products state_steps",
    "decoupled_weight_decay foreach capturable differentiable has_complex maximize",
)
radam = _functional(
    "RAdam",
    "exp_avgs exp_avg_sqs state_steps",
    "decoupled_weight_decay foreach differentiable capturable has_complex maximize",
)
rprop = _functional("Rprop", "prevs step_sizes state_steps", "foreach capturable maximize differentiable has_complex")
