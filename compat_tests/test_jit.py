"""What script, trace and freeze copy, share and bake in."""

import copy
import subprocess
import sys

import pytest
import torch as pytorch

import flowshim
from compat_tests.oracle import randn
from compat_tests.snippets import cases, check

pytestmark = pytest.mark.filterwarnings("ignore")


@cases("""
m = nn.Dropout(); s = torch.jit.script(m); m.eval(); a = s(torch.ones(8)); s.eval(); m.train(); a, s(torch.ones(8)), s.training
m = nn.Linear(2, 2); s = torch.jit.script(m); s(R(1, 2)).sum().backward(); s.weight is m.weight, m.weight.grad, s is m
m = nn.Linear(2, 2); s = torch.jit.script(m); m.weight = nn.Parameter(R(2, 2)); s(R(1, 2))
m = nn.Linear(2, 2); s = torch.jit.script(m); s.weight = nn.Parameter(R(2, 2)); s(R(1, 2)), m(R(1, 2))
m = nn.BatchNorm1d(2); s = torch.jit.script(m); s(R(3, 2)); m.state_dict(), s.state_dict()
s = torch.jit.script(nn.Linear(2, 2)); isinstance(s, nn.Linear), isinstance(s, torch.jit.ScriptModule), s.original_name, s.in_features, torch.jit.script(s) is s
l = nn.Linear(2, 2); s = torch.jit.script(nn.Sequential(l, l)); s[0] is s[1], len(s), len(list(s.parameters())), s[0](R(2))
m = nn.Sequential(nn.Linear(2, 2)); s = torch.jit.script(m); m[0] = nn.Tanh(); s.double()(R(2).double())
m = nn.Linear(2, 2); s = copy.deepcopy(torch.jit.script(m)); s.weight.data.zero_(); s(R(2)), m.weight
m = nn.LSTM(2, 2); x = R(3, 1, 2); t = torch.jit.trace(m.eval(), x); t(x), torch.jit.freeze(t)(x), torch.jit.freeze(t)(x)[0].requires_grad
s = torch.jit.script(nn.Linear(2, 2)); s.load_state_dict(nn.Linear(2, 2).state_dict()); s(R(2))
inner = torch.jit.script(nn.Dropout()); s = torch.jit.script(nn.Sequential(inner)).eval(); inner.training, s(R(8))
!s = torch.jit.script(nn.Sequential(nn.Tanh())); setattr(s, "0", nn.ReLU())
m = nn.Dropout().eval(); t = torch.jit.trace(m, torch.ones(8)); t.train(); m.train(); t(torch.ones(8)), t.training
m = nn.Sequential(nn.Dropout()); t = torch.jit.trace(m, torch.ones(32)).eval(); t(torch.ones(32)), m.training, R(1)
m = nn.BatchNorm1d(2); t = torch.jit.trace(m, R(3, 2)); t.eval()(R(3, 2)), m.state_dict()
m = nn.BatchNorm1d(2); torch.jit.trace(m.forward, R(3, 2), check_trace=False); m.state_dict()
m = nn.BatchNorm1d(2); torch.jit.trace(m, R(3, 2), check_inputs=[(R(3, 2),), (R(3, 2),)]); m.state_dict()
m = nn.BatchNorm1d(2); t = torch.jit.trace_module(m, {"forward": R(3, 2)}); t(R(3, 2)), m.state_dict()
m = nn.LeakyReLU(0.5); t = torch.jit.trace(m, R(4)); m.negative_slope = t.negative_slope = 0.1; t(-A(4))
m = nn.Linear(2, 2); t = torch.jit.trace(m, example_kwarg_inputs={"input": R(2)}); m.weight.data.add_(1); t(R(2))
k = 2; t = torch.jit.trace(lambda x: x * k, R(2)); k = 3; t(A(2))
m = nn.Dropout().eval(); t = torch.jit.trace(lambda x: m(x) * 2, R(8)); m.train(); t(A(8))
x = A(2); torch.jit.trace(lambda x: x.add_(1), x); x
torch.jit.trace(lambda x: x + torch.rand(()), R(2)); R(2)
torch.jit.trace(lambda x: x * (2 if torch.jit.is_tracing() else 3), R(2), check_trace=False)(A(2)), torch.jit.is_tracing()
m = nn.Linear(2, 1).eval(); f = torch.jit.freeze(torch.jit.script(m)); m.weight.data = R(1, 2); y = f(R(2)); y, y.requires_grad, list(f.state_dict()), list(f.parameters())
m = nn.Linear(2, 1).eval(); f = torch.jit.freeze(torch.jit.trace(m, R(2))); m.weight.data.add_(1); f(R(2)), m.weight.requires_grad
m = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2)).eval(); f = torch.jit.freeze(torch.jit.script(m)); m[0].weight.data.add_(1); m.train()(R(2, 2, 2)); f(R(1, 2, 2))
s = torch.jit.script(nn.Dropout().eval()); f = torch.jit.freeze(s); s.train(); f.train(); f(A(8))
s = torch.jit.script(nn.Linear(2, 1).eval()); f = torch.jit.freeze(s, ["weight"]); f.weight, f(R(2)).requires_grad
f = torch.jit.optimize_for_inference(torch.jit.script(nn.Dropout())); f(A(8))
!torch.jit.freeze(nn.Linear(2, 2).eval())
!torch.jit.freeze(torch.jit.script(nn.Linear(2, 2)))
!torch.jit.freeze(torch.jit.script(nn.Linear(2, 2).eval()), ["absent"])
""")  # noqa: E501
def test_programs(program):
    check(program)


def counter(torch):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.scale, self.seen = 0, 2.0, [0]
            self.register_buffer("offset", torch.ones(2), persistent=False)

        def forward(self, x):
            self.calls += 1
            self.seen.append(self.calls)
            return x * self.scale + self.calls + len(self.seen) + self.offset

    return Counter()


def test_a_scripted_module_has_its_own_attributes(same_as_torch):
    def run(torch, x):
        module = counter(torch).to(x.device)
        scripted = torch.jit.script(module)
        module.scale = 5.0
        results = [scripted(x), scripted(x)]
        scripted.scale = 3.0
        twin = copy.deepcopy(scripted)
        return results, scripted(x), twin(x), module(x), module.seen, scripted.calls, list(scripted.state_dict())

    same_as_torch(run, randn(2))


def test_a_trace_repeats_the_python_values_of_its_example(same_as_torch):
    def run(torch, x):
        module = counter(torch).to(x.device)
        traced = torch.jit.trace(module, x, check_trace=False)
        return traced(x), traced(x), module.calls

    same_as_torch(run, randn(2))


def test_only_preserved_attributes_of_a_frozen_module_can_be_set(same_as_torch):
    def run(torch, x):
        class Scale(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.scale = 2.0

            def forward(self, x):
                return x * self.scale

        scripted = torch.jit.script(Scale().eval())
        fixed, free = torch.jit.freeze(scripted), torch.jit.freeze(scripted, ["scale"])
        fixed.scale = free.scale = 7.0
        return fixed(x), free(x), scripted(x)

    same_as_torch(run, randn(2))


@pytorch.jit.ignore
def _ignored_by_pytorch() -> bool:
    return pytorch.jit.is_scripting()


@flowshim.jit.ignore
def _ignored_by_flowshim() -> bool:
    return flowshim.jit.is_scripting()


def test_scripted_code_knows_that_it_is():
    def theirs():
        return pytorch.jit.is_scripting(), _ignored_by_pytorch()

    def ours():
        return flowshim.jit.is_scripting(), _ignored_by_flowshim()

    assert flowshim.jit.script(ours)() == pytorch.jit.script(theirs)() == (True, False)
    assert ours() == theirs()


def test_tracing_a_program_s_own_code_warns_once():
    program = """
import warnings, flowshim as torch
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    for target in torch.nn.Linear(2, 2), lambda x: x + 1, lambda x: x + 2:
        torch.jit.trace(target, torch.ones(2))
        print(sum(warning.category is torch.jit.TracerWarning for warning in seen))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.split() == ["0", "1", "1"]
