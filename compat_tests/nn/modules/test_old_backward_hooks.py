"""register_backward_hook gives PyTorch's gradients, or refuses."""

import pytest

import flowshim
from compat_tests.oracle import randn
from flowshim.nn.modules._old_hooks import _OF_INPUT_WEIGHT_AND_BIAS, _OF_ONE_OPERAND

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def layer_and_input(torch, name, x):
    rank = int(name[-2]) if name[-2].isdigit() else 1
    arguments = (2, 2, 1) if "Conv" in name else (2,) if "Norm" in name or "Pool" in name else ()
    options = {"dim": 1} if "Softmax" in name else {}
    return getattr(torch.nn, name)(*arguments, **options).to(x.device), x[(0,) * (3 - rank)] * 1


@pytest.mark.parametrize("name", _OF_ONE_OPERAND + _OF_INPUT_WEIGHT_AND_BIAS)
def test_layers_that_are_one_op(same_as_torch, name):
    def run(torch, x):
        (layer, x), seen = layer_and_input(torch, name, x.requires_grad_()), []
        layer.register_backward_hook(lambda _, ins, outs: seen.append([ins[0], outs, name in _OF_ONE_OPERAND and ins]))
        (layer(x).sin().sum() + x.sum()).backward()
        return seen

    same_as_torch(run, randn(2, 2, 2, 2, 2))


@pytest.mark.parametrize("inplace", [False, True])
def test_guided_backpropagation(same_as_torch, inplace):
    def run(torch, x):
        relu, hidden = torch.nn.ReLU(inplace), x.requires_grad_() * 2
        relu.register_backward_hook(lambda _, ins, outs: (ins[0].clamp(min=0),))
        ((relu(hidden) * 3).cos() + hidden).sum().backward()
        return hidden, x.grad

    same_as_torch(run, randn(8))


def test_grad_output_of_any_module(same_as_torch):
    def run(torch, x):
        model, seen = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 2)).to(x.device), []
        for layer in model:
            layer.register_backward_hook(lambda _, ins, outs: seen.append(outs))
        with pytest.raises(RuntimeError, match="both"):
            model[0].register_full_backward_hook(print)
        model(x).sin().sum().backward()
        return seen

    same_as_torch(run, randn(2, 3))


@pytest.mark.parametrize("hook", [lambda _, ins, outs: ins[0], lambda _, ins, outs: outs], ids=["read", "replace"])
def test_another_op_s_grad_input_is_refused(hook):
    layer = flowshim.nn.Linear(3, 3)
    layer.register_backward_hook(hook)
    with pytest.raises(NotImplementedError, match="register_full_backward_hook"):
        layer(flowshim.ones(2, 3, requires_grad=True)).sum().backward()
