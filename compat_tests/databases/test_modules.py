"""PyTorch's databases of modules and optimizers on flowshim."""

import random

import pytest
import torch

import flowshim
from compat_tests.databases.known_gaps import assert_only_known_gaps
from compat_tests.databases.samples import SAMPLES, member, rebuilt
from compat_tests.databases.test_operators import assert_close, slopes
from compat_tests.oracle import plain, tensors_in

pytestmark = pytest.mark.filterwarnings("ignore")


def sweep(variant, cases, run, device):
    failures = {}
    for name, case in cases:
        try:
            want = plain(torch, run(torch, name, case, "cpu"))
        except RuntimeError:
            continue  # the database holds a few samples that PyTorch itself rejects
        try:
            assert_close(want, plain(flowshim, run(flowshim, name, case, device)))
        except Exception as error:
            failures[name] = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    assert_only_known_gaps(variant, [name for name, _ in cases], failures)


def test_modules(device):
    from torch.testing._internal.common_modules import module_db

    def run(framework, name, case, where):
        """The seed alone makes the weights equal."""
        built, called = case.constructor_input, case.forward_input
        settings, named = rebuilt(framework, (built.args, built.kwargs), where)
        args, kwargs = rebuilt(framework, (called.args, called.kwargs), where)
        framework.manual_seed(0)
        module = member(framework, name)(*settings, **named).to(where)
        result = module(*args, **kwargs)
        leaves = [t for t in (*tensors_in(framework, (args, kwargs)), *module.parameters()) if t.requires_grad]
        gradients = framework.cat([g.flatten() for g in slopes(framework, result, leaves)]) if leaves else None
        return result, list(module.state_dict().values()), gradients

    cases = []
    for info in module_db:
        torch.manual_seed(0)
        drawn = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=True, training=True)
        cases += [(info.name, case) for case in random.Random(0).sample(drawn, min(len(drawn), SAMPLES))]
    assert len(cases) > 200
    sweep("modules", cases, run, device)


def test_optimizers(device):
    from torch.testing._internal.common_optimizers import optim_db

    def run(framework, name, case, where):
        framework.manual_seed(0)
        weight = framework.nn.Parameter(framework.randn(3, 4).to(where))
        optimizer = getattr(framework.optim, name)([weight], **rebuilt(framework, case.kwargs, where))

        def closure():
            loss = ((weight - 0.3) ** 2).sum() + weight.sin().sum()
            (gradient,) = framework.autograd.grad(loss, weight)
            weight.grad = gradient.to_sparse(1) if name == "SparseAdam" else gradient
            return loss

        for _ in range(5):
            optimizer.step(closure)
        return weight

    cases = [(info.optim_cls.__name__, case) for info in optim_db for case in info.optim_inputs_func(device="cpu")]
    assert len(cases) > 50
    sweep("optimizers", cases, run, device)
