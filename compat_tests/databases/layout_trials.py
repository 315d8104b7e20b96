"""The strides of results, in trials like those of operator_trials.py. Only dimensions longer than 1 count."""

import functools
import random

import numpy as np
import torch

import flowshim
from compat_tests.databases.comparing import assert_close
from compat_tests.databases.module_trials import cases_of, module_and_arguments
from compat_tests.databases.operator_trials import FREE_SIGN, UNSET, first_dtype
from compat_tests.databases.samples import calls
from compat_tests.oracle import plain, tensors_in

# The dimensions of an input of some rank, from the outermost in memory to the innermost.
ORDERS = {
    "contiguous": lambda rank: [*range(rank)],
    "reversed": lambda rank: [*range(rank)][::-1],
    "channels last": lambda rank: [0, *range(2, rank), 1] if rank > 2 else [*range(rank)],
    "first two swapped": lambda rank: [1, 0, *range(2, rank)] if rank > 2 else [*range(rank)],
}
_POOL = 40  # samples from which those with the most dimensions are taken


def stored_in(order):
    def arrange(tensor):
        dims = order(tensor.dim())
        return tensor.permute(dims).contiguous().permute(np.argsort(dims).tolist()) if dims else tensor

    return arrange


def strides(framework, result):
    dense = [t for t in tensors_in(framework, result) if t.layout == framework.strided]
    return [[(n, step if n > 1 and t.numel() else None) for n, step in zip(t.shape, t.stride())] for t in dense]


def _richest(samples, count, arguments):
    def ranks(sample):
        tensors = tensors_in(torch, arguments(sample))
        return [sum(n > 1 for n in t.shape) * bool(t.numel()) for t in tensors[:1]]

    ranked = sorted(samples, key=ranks, reverse=True)
    best = ranked[: (count + 1) // 2]
    rest = [sample for sample in ranked[len(best) :] if ranks(sample) > [1]]
    return best + random.Random(0).sample(rest, min(len(rest), count - len(best)))


def _compare(run, label, want, values, device):
    result, inputs = run(flowshim, device)
    got = strides(flowshim, result)
    assert got == want, f"strides differ on {label} inputs {strides(flowshim, inputs)}: want {want}, got {got}"
    if values is not None:
        assert_close(values, plain(flowshim, result))


def _trials(run, has_values):
    seen = []
    for label, order in ORDERS.items():
        arranged = functools.partial(run, arrange=stored_in(order))
        try:
            result, inputs = arranged(torch, "cpu")
        except RuntimeError:
            continue  # PyTorch refuses these strides
        want = strides(torch, result)
        if strides(torch, inputs) not in seen and any(sum(step is not None for _, step in t) > 1 for t in want):
            seen.append(strides(torch, inputs))
            yield functools.partial(_compare, arranged, label, want, plain(torch, result) if has_values else None)


def of_operator(name, count):
    drawn = calls(name, _POOL, first_dtype(name), "function")
    for call in _richest(drawn, count, lambda call: (call.args, call.kwargs)):
        yield from _trials(call.run, name.partition("@")[0] not in UNSET | FREE_SIGN)


def _run_module(name, case, framework, device, arrange):
    module, args, kwargs = module_and_arguments(framework, name, case, device, arrange)
    return module(*args, **kwargs), tensors_in(framework, (args, kwargs))


def of_module(name, count):
    for case in _richest(cases_of(name), count, lambda case: (case.forward_input.args, case.forward_input.kwargs)):
        yield from _trials(functools.partial(_run_module, name, case), True)
