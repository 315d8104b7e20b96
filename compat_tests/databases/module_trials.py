"""What is asked of a module or an optimizer, in trials like those of operator_trials.py."""

import functools
import itertools
import random

import torch

import flowshim
from compat_tests.databases.comparing import assert_close, slopes
from compat_tests.databases.operator_trials import refuses_or_agrees, write_through_data
from compat_tests.databases.samples import member, rebuilt, seed_everything
from compat_tests.oracle import plain, tensors_in


@functools.cache
def modules():
    from torch.testing._internal.common_modules import module_db

    return {info.name: info for info in module_db}


@functools.cache
def optimizers():
    from torch.testing._internal.common_optimizers import optim_db

    return {info.optim_cls.__name__: info for info in optim_db}


def module_and_arguments(framework, name, case, device, arrange=None):
    """The seed alone makes the weights equal."""
    built, called = case.constructor_input, case.forward_input
    settings, named = rebuilt(framework, (built.args, built.kwargs), device)
    args, kwargs = rebuilt(framework, (called.args, called.kwargs), device, arrange=arrange)
    framework.manual_seed(0)
    return member(framework, name)(*settings, **named).to(device), args, kwargs


def _run_module(framework, name, case, device):
    module, args, kwargs = module_and_arguments(framework, name, case, device)
    result = module(*args, **kwargs)
    leaves = [t for t in (*tensors_in(framework, (args, kwargs)), *module.parameters()) if t.requires_grad]
    gradients = framework.cat([g.flatten() for g in slopes(framework, result, leaves)]) if leaves else None
    return result, list(module.state_dict().values()), gradients


def _run_optimizer(framework, name, case, device):
    framework.manual_seed(0)
    weight = framework.nn.Parameter(framework.randn(3, 4).to(device))
    optimizer = getattr(framework.optim, name)([weight], **rebuilt(framework, case.kwargs, device))

    def closure():
        loss = ((weight - 0.3) ** 2).sum() + weight.sin().sum()
        loss = -loss if case.kwargs.get("maximize") else loss  # or there would be no optimum, and LBFGS would overflow
        (gradient,) = framework.autograd.grad(loss, weight)
        weight.grad = gradient.to_sparse(1) if name == "SparseAdam" else gradient
        return loss

    for _ in range(5):
        optimizer.step(closure)
    return weight


def _compare(want, run, name, case, device):
    assert_close(want, plain(flowshim, run(flowshim, name, case, device)))


def _trials(run, name, cases):
    for case in cases:
        try:
            want = plain(torch, run(torch, name, case, "cpu"))
        except RuntimeError:
            continue  # the database holds a few samples that PyTorch itself rejects
        yield functools.partial(_compare, want, run, name, case)


def cases_of(name):
    info = modules()[name]
    seed_everything(0)
    dtype = torch.float64 if "FractionalMaxPool" in name else torch.float32  # their random samples are always float64
    return info.module_inputs_func(info, device="cpu", dtype=dtype, requires_grad=True, training=True)


def of_module(name, count):
    drawn = cases_of(name)
    return _trials(_run_module, name, random.Random(0).sample(drawn, min(len(drawn), count)))


def _after_write_to_weights(framework, name, case, rebinds, device):
    module, args, kwargs = module_and_arguments(framework, name, case, device)
    result = module(*args, **kwargs)
    for weight in module.parameters():
        write_through_data(weight, rebinds)
    leaves = [t for t in (*tensors_in(framework, (args, kwargs)), *module.parameters()) if t.requires_grad]
    return plain(framework, framework.cat([g.flatten() for g in slopes(framework, result, leaves)]))


def writes_to_weights(name, count):
    """Through `.data`, between the two passes."""
    drawn = cases_of(name)
    for case, rebinds in itertools.product(random.Random(0).sample(drawn, min(len(drawn), count)), (False, True)):
        run = functools.partial(_after_write_to_weights, name=name, case=case, rebinds=rebinds)
        try:
            if list(module_and_arguments(torch, name, case, "cpu")[0].parameters()):
                yield functools.partial(refuses_or_agrees, run(torch, device="cpu"), run)
        except RuntimeError:
            continue  # the database holds a few samples that PyTorch itself rejects


def of_optimizer(name, count):
    """All its settings, whatever the count: they are few."""
    return _trials(_run_optimizer, name, optimizers()[name].optim_inputs_func(device="cpu"))
