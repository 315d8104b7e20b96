"""torch.compile wraps a module as PyTorch does."""
# ruff: noqa: E501

import io

import pytest
import torch

import flowshim
from compat_tests.snippets import cases, check


@cases("""
c = torch.compile(nn.Sequential(nn.Linear(2, 1), nn.BatchNorm1d(1))); list(c.state_dict()), [n for n, _ in c.named_modules()], repr(c), len(c)
m = nn.Linear(2, 1); c = torch.compile(m, mode='max-autotune'); c._orig_mod is m, c.weight is m.weight, type(c).__name__, isinstance(c, torch._dynamo.OptimizedModule), 'in_features' in dir(c)
m = nn.Linear(2, 1); c = torch.compile(m); c.note = 3; c.extra = nn.ReLU(); c.bias = None; del c.in_features; m.note, list(m._modules), m.bias, hasattr(c, 'in_features')
m = nn.Dropout().eval(); c = torch.compile(m); a = c.training; c.train(); b = m.training; m.eval(); a, b, c.training
c = torch.compile(nn.Linear(2, 1)); c.load_state_dict({'_orig_mod.weight': torch.ones(1, 2), '_orig_mod.bias': torch.zeros(1)}); c.weight
!torch.compile(nn.Linear(2, 1)).load_state_dict(nn.Linear(2, 1).state_dict())
!len(torch.compile(nn.ReLU()))
!torch.compile(nn.ReLU()).absent
!torch.compile(nn.ReLU(), mode='default', options={})
m = nn.ReLU(); torch.compile(m, disable=True) is m, type(torch.compile(dynamic=True)(m)).__name__, type(torch.compiler.disable(m)).__name__
m = nn.Linear(2, 1); m.compile(); list(m.state_dict())
c = torch.compile(nn.Linear(2, 1)); d = copy.deepcopy(c); d.weight is c.weight, d.state_dict(), pickle.loads(pickle.dumps(c)).state_dict()
m = nn.Linear(2, 1); m.register_forward_hook(lambda m, x, y: y * 2); c = torch.compile(m, backend='eager'); c(R(3, 2)).sum().backward(); m.weight.grad
""")
def test_as_pytorch(program):
    check(program)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("writer", "reader"), [(torch, flowshim), (flowshim, torch)], ids=["in", "out"])
@pytest.mark.parametrize(
    "wrap", [lambda t, m: t.compile(m), lambda t, m: t.compile(m, backend="eager"), lambda t, m: t.compiler.disable(m)]
)
def test_a_whole_compiled_module_crosses_over(writer, reader, wrap):
    module, file = wrap(writer, writer.nn.Linear(2, 1)), io.BytesIO()
    writer.save(module, file)
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert isinstance(loaded, reader._dynamo.OptimizedModule)
    assert {k: v.tolist() for k, v in loaded.state_dict().items()} == {
        k: v.tolist() for k, v in module.state_dict().items()
    }


def test_the_variable_that_turns_it_off(monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    assert [type(it.compile(it.nn.ReLU())).__name__ for it in (torch, flowshim)] == ["ReLU", "ReLU"]
