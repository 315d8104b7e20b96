import copy
import pickle
from collections import OrderedDict

import pytest

import flowshim
from compat_tests.oracle import randn


def network(torch):
    nn = torch.nn
    shared = nn.Linear(3, 3)
    model = nn.Sequential(OrderedDict(first=shared, norm=nn.BatchNorm1d(3), again=shared, last=nn.Linear(3, 3)))
    model.last.weight = shared.weight
    model.register_buffer("scratch", torch.ones(1), persistent=False)
    model.marked = nn.Buffer(torch.zeros(2))
    return model


def failure(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__


def test_members_and_their_order(same_as_torch):
    def run(torch):
        model = network(torch)
        walks = model.named_parameters, model.named_buffers, model.named_modules
        names = [[name for name, _ in walk(remove_duplicate=once)] for walk in walks for once in (True, False)]
        state = model.state_dict()
        return names, dict(state), dict(state._metadata), [name for name, _ in model.named_children()], repr(model)

    same_as_torch(run)


@pytest.mark.parametrize(
    "statement",
    [
        "m.first.weight = torch.ones(3, 3)",
        "m.first = 3",
        "m.marked = 'text'",
        "m.register_buffer('a.b', None)",
        "m.register_parameter('training', None)",
        "m.add_module('x', 3)",
        "m.get_submodule('first.weight')",
        "m.get_parameter('norm.running_mean')",
        "m.to(torch.int64)",
        "m.train('yes')",
        "m[7]",
        "m.absent",
        "torch.nn.LazyLinear(2).double().weight.numel()",
        "torch.nn.Module()(1)",
        "torch.nn.Module(1)",
        "m.load_state_dict({})",
        "m.load_state_dict({**m.state_dict(), 'last.bias': torch.ones(4)})",
        "torch.nn.LSTM(2, 3)(torch.ones(4, 1, 2), (torch.ones(1, 2, 3),) * 2)",
        "torch.nn.BatchNorm2d(3)(torch.ones(2, 3))",
    ],
)
def test_mistakes_raise_what_pytorch_raises(same_as_torch, statement):
    assert same_as_torch(lambda torch: failure(lambda: exec(statement, {"m": network(torch), "torch": torch})))


def test_loading_reports_keys_and_calls_hooks(same_as_torch):
    def run(torch):
        class Counted(torch.nn.Linear):
            def get_extra_state(self):
                return 7

            def set_extra_state(self, state):
                seen.append(state)

        seen, model = [], network(torch).append(Counted(3, 1))
        model.register_load_state_dict_pre_hook(lambda module, state, *_: seen.append(len(state)))
        model.register_load_state_dict_post_hook(lambda module, keys: seen.append(list(keys.missing_keys)))
        state = {
            key: value
            for key, value in model.state_dict().items()
            if key not in ("last.bias", "norm.num_batches_tracked")
        }
        result = model.load_state_dict(
            {**state, "norm.other": torch.ones(1), "first.bias": torch.ones(3)}, strict=False
        )
        return seen, repr(result), model.again.bias

    same_as_torch(run)


def test_assigning_a_state_dict_shares_its_memory(same_as_torch):
    def run(torch):
        layer, state = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2).double().state_dict()
        layer.load_state_dict(state, assign=True)
        state["bias"].zero_()
        return layer.bias, layer.bias.requires_grad

    same_as_torch(run)


def test_casting_keeps_parameters_ties_and_gradients(same_as_torch):
    def run(torch, x):
        model = network(torch).to(x.device)
        before = list(model.parameters())
        model(x).square().sum().backward()
        model.double()
        same = [a is b for a, b in zip(before, model.parameters())]
        return (
            same,
            model.last.weight is model.first.weight,
            model.last.bias.grad,
            dict(model.state_dict()),
            model(x.double()),
        )

    same_as_torch(run, randn(4, 3))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_independent_and_stay_tied(same_as_torch, duplicate):
    def run(torch):
        model = network(torch)
        model.norm.requires_grad_(False)
        twin = duplicate(model)
        twin.first.weight.data.zero_()
        lazy = duplicate(torch.nn.LazyLinear(2))
        return twin.last.weight, model.last.weight, twin.norm.weight.requires_grad, lazy(torch.ones(3))

    same_as_torch(run)


def test_forward_hooks(same_as_torch):
    def run(torch, x):
        layer, calls = torch.nn.Softmax(-1), []
        layer.register_forward_pre_hook(lambda module, args: args[0] * 2)
        layer.register_forward_pre_hook(
            lambda module, args, kwargs: ((args[0] + 1,), kwargs), with_kwargs=True, prepend=True
        )
        handle = layer.register_forward_hook(lambda module, args, output: output + args[0])
        layer.register_forward_hook(lambda module, args, output: calls.append(output is None), always_call=True)
        with torch.nn.modules.module.register_module_forward_hook(lambda module, args, output: -output):
            hooked = layer(x)
        handle.remove()
        return hooked, layer(x), failure(lambda: layer("text")), calls

    same_as_torch(run, randn(3), grad=True)


def test_backward_hooks(same_as_torch):
    def run(torch, x):
        model, seen = (
            torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh(), torch.nn.Linear(3, 2)).to(x.device),
            [],
        )
        for layer in model:
            layer.register_full_backward_hook(lambda module, inputs, outputs: seen.append([inputs, outputs]))
        model[1].register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 5,))
        model[2].register_full_backward_pre_hook(lambda module, outputs: (outputs[0] + 1,))
        model(x).sum().backward()
        return seen, [parameter.grad for parameter in model.parameters()]

    same_as_torch(run, randn(2, 3))


def test_the_old_backward_hook_works_before_an_in_place_layer(same_as_torch):
    def run(torch, x):
        model, seen = torch.nn.Sequential(torch.nn.Conv1d(3, 3, 1), torch.nn.ReLU(True)).to(x.device), []
        model[0].register_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0]))
        model(x).sum().backward()
        return seen

    same_as_torch(run, randn(1, 3, 4))


@pytest.mark.cpu_only
def test_containers(same_as_torch):
    def run(torch):
        nn = torch.nn
        chain = (nn.Sequential(nn.ReLU()) + nn.Sequential(nn.Tanh())) * 2
        chain.insert(1, nn.ELU())
        del chain[0]
        layers = nn.ModuleList([nn.ReLU(), nn.ReLU()]) + [nn.GELU()]
        named = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Tanh()})
        values = nn.ParameterList([torch.ones(1), 3]).append(torch.ones(2, 2))
        table = nn.ParameterDict({"b": torch.ones(1), "a": torch.zeros(1)})
        shown = map(repr, (chain, chain[1:], layers, layers.pop(-1), named, values, table))
        return list(shown), list(values.state_dict()), list(table), "a" in named

    same_as_torch(run)


def test_data_parallel_keeps_the_module_prefix(same_as_torch):
    def run(torch, x):
        model = torch.nn.DataParallel(torch.nn.Linear(3, 2))
        return model(x), list(model.state_dict())

    same_as_torch(run, randn(4, 3))


def test_an_embedding_that_cannot_fit_points_to_large_embedding():
    with pytest.raises(RuntimeError, match=r"--large-tables.*LargeEmbedding\(10000000000, 1000"):
        flowshim.nn.Embedding(10**10, 1000)


def test_module_takes_few_private_names_that_a_users_attribute_could_meet():
    import torch

    extra = set(dir(flowshim.nn.Module)) - set(dir(torch.nn.Module))
    assert {name for name in extra if not name.startswith(("_repr_", "_oneflow", "to_"))} == {
        "_is_ddp_module",
        "_shallow_repr",
    }
