import importlib

import pytest

import flowshim
from compat_tests.oracle import randn


def module_of(torch):
    return importlib.import_module(f"{torch.__name__}.utils.checkpoint")


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_repeats_dropout(same_as_torch, reentrant):
    def run(torch, x):
        layers = [layer for _ in range(3) for layer in (torch.nn.Linear(4, 4), torch.nn.Dropout(), torch.nn.Tanh())]
        model = torch.nn.Sequential(*layers).to(x.device)
        output = module_of(torch).checkpoint_sequential(model, 3, x.requires_grad_(), use_reentrant=reentrant)
        output.square().sum().backward()
        return output, x.grad, [parameter.grad for parameter in model.parameters()], torch.rand(1)

    same_as_torch(run, randn(3, 4))


def test_keywords_nested_results_and_inputs_without_gradients(same_as_torch):
    def run(torch, x):
        layer = torch.nn.Linear(4, 2).to(x.device)
        outside = layer.bias * 2
        result = module_of(torch).checkpoint(
            lambda x, scale: {"y": (layer(x) * scale * outside, None, 3)}, x, scale=2, use_reentrant=False
        )
        (result["y"][0].sum() + outside.sum()).backward()
        return result, layer.weight.grad, layer.bias.grad

    same_as_torch(run, randn(3, 4))


def test_autograd_grad_through_a_reentrant_checkpoint_is_refused():
    x = flowshim.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        flowshim.autograd.grad(module_of(flowshim).checkpoint(flowshim.sin, x).sum(), x)
