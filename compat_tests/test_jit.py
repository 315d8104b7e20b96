"""What script, trace and freeze copy, share and bake in."""

import copy
import warnings

import pytest
import torch as pytorch

import flowshim
from compat_tests.oracle import randn
from compat_tests.snippets import cases, check
from flowshim._backend import flow as oneflow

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
m = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Sequential(nn.LayerNorm(2), nn.Linear(2, 2))).eval(); f = torch.jit.freeze(torch.jit.script(m)); [p.data.add_(1) for p in m.parameters()]; f(R(2))
m = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Conv1d(2, 2, 1)).eval(); f = torch.jit.freeze(torch.jit.trace(m, R(1, 2, 2))); [p.data.add_(1) for p in m.parameters()]; f(R(3, 2, 2))
m = nn.GRU(2, 2).eval(); f = torch.jit.freeze(torch.jit.trace(m, R(1, 2))); m.load_state_dict(m.state_dict()); g = copy.deepcopy(f); y = f(R(3, 2)); y, g(R(3, 2))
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


def _step(module):
    module(flowshim.ones(2)).sum().backward()
    flowshim.optim.Adam(module.parameters()).step()


@pytest.mark.parametrize("compile_", [flowshim.jit.script, lambda m: flowshim.jit.trace(m, flowshim.ones(2))])
@pytest.mark.parametrize(
    "change",
    [
        _step,
        lambda m: m.weight.data.add_(1),
        lambda m: flowshim.nn.functional.batch_norm(flowshim.eye(2), m.scale, flowshim.ones(2), training=True),
        pytest.param(lambda m: m.weight.detach().numpy().fill(3), marks=pytest.mark.cpu_only),
        lambda m: setattr(m.scale, "data", m.scale * 2),
    ],
)
def test_a_frozen_module_refuses_a_change_that_pytorch_may_have_folded_away(compile_, change):
    class Scaled(flowshim.nn.Linear):
        def forward(self, x):
            self.calls += 1
            return x @ (self.weight * self.scale)

    module = Scaled(2, 2).eval()
    module.scale = flowshim.ones(2)
    module.register_buffer("calls", flowshim.zeros(()))
    frozen = flowshim.jit.freeze(compile_(module))
    assert frozen(flowshim.ones(2)).equal(frozen(flowshim.ones(2)))
    change(module)
    with pytest.raises(NotImplementedError, match="frozen"):
        frozen(flowshim.ones(2))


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


# Each is traced on two elements, and called on three.
EXPRESSIONS = """
x * 2 if x.sum() > 4 else x - 1; x * x.sum().item(); x + int(x[0]) + float(x[1]); x + len(x); x * x.tolist()[0]
sum(x[i] for i in range(x.size(0))); x / math.sqrt(x.shape[0]); x / x.size(0) ** 0.5; x + x.numel() + x.nelement()
x + x.shape.numel(); x + t.numel(x); x + 1 if x.shape == (2,) else x; x + 1 if x.size(0) > 2 else x; x + x.dim()
x.data * 2; t.from_numpy(x.numpy()) * 2; x + t.tensor(x); x + t.as_tensor(x.size(0)); x + t.tensor([x.size(0)])
x + t.tensor([x.sum()]); x + x.new_tensor(x.sum()); t.tensor([1.0]).add_(x.sum()); t.zeros(1).add_(x.sum())
t.Tensor([1.0]) + x; t.ones(t.Size([x.size(0)])); t.ones(t.Size([1]) + x.shape); t.ones(x.shape[:1] + (2,))
t.FloatTensor(x.size()).fill_(1); x.new(x.size()).fill_(2); x.new_ones(x.size(0), 2); x.int()[0] * x.size(0)
t.full((1,), x.sum()); t.full((1,), x.size(0)); x.clamp(max=x.size(0)); x.add(1, alpha=x.size(0)); x[x.argmax()]
x[x.size(0) - 1]; x[: x.size(0) - 1]; x[x > 3]; x.nonzero(); F.pad(x, (0, x.size(0))); F.layer_norm(x, x.shape)
x.roll(x.size(0) - 1); x.roll((x.size(0) - 1,), (0,)); t.linspace(0, 1, x.size(0)); t.arange(x.size(0))
F.avg_pool1d(x[None], x.size(0)); F.avg_pool1d(x[None], (x.size(0),)); F.max_pool1d(x[None], x.size(0))
F.adaptive_avg_pool1d(x[None], x.size(0)); F.interpolate(x[None, None], x.size(0) * 2); t.Tensor(x.size(0), 2).fill_(1)
F.interpolate(x[None, None], x.shape); t.ones(t.broadcast_shapes(x.shape, (1,))); t.autograd.Variable(x) * 2
x.masked_fill(x > 1, x.size(0)); t.eye(x.size(0)).tril(x.size(0) - 3); x.type(t.float64); x[None].T; x[None].mT
x.view(x.size(0), -1); x.reshape(*x.shape, 1); x.expand(2, x.size(0)); x.repeat(x.size(0)); x.topk(x.size(0) - 1)
x.narrow(0, 1, x.size(0) - 1); t.min(x.size(0), t.tensor(9)); t.stack([x.size(0), x.numel()]); x.chunk(2)
x[None].repeat(2, 1).fill_diagonal_(7); ~(x > 3); x.size(0); {"a": x, "b": x * 2}; [x, -x]; x.max(0).values
x + t.randperm(x.size(0)); t.randn(x.shape); t.distributions.Normal(x, 1).rsample(); x.unflatten(0, (x.size(0), 1))
t.distributions.Categorical(logits=x).entropy(); x.repeat_interleave(x.size(0)); x + np.prod(x.shape); x.flatten()
F.one_hot(x.long() * 0, x.size(0)); t.zeros(size=(x.size(0),)); x + int(1.0 in x)
F.adaptive_avg_pool2d(x.expand(1, 4, -1), (x.size(0), 1))
F.avg_pool2d(x.expand(1, 4, -1), x.size(0)); F.interpolate(x.expand(1, 1, 4, -1), x.size(0)); x.tile(x.size(0))
x.unfold(0, x.size(0) - 1, 1); x.split([1, x.size(0) - 1]); t.ones(4).split(x.size(0)); x.sum().repeat(x.shape)
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().replace("\n", "; ").split("; "))
def test_a_trace_follows_and_fixes_what_pytorch_s_does(expression):
    check(
        f"import math; t = torch; f = t.jit.trace(lambda x: {expression}, T([1.0, 2.0]), check_trace=False, "
        "strict=False); copy.deepcopy(torch.utils._pytree.tree_map(t.Tensor.detach, f(T([3.0, 5.0, 4.0])))), "
        "f(T([1.0, 0.0, 2.0]))"
    )


@cases("""
import random; random.seed(0); t = torch.jit.trace(lambda x: x + random.random(), R(2), check_trace=False); t(A(2)), t(A(2)), random.random()
np.random.seed(0); t = torch.jit.trace(lambda x: x + T(np.random.rand(2)), R(2), check_trace=False); t(A(2)), t(A(2)), np.random.rand()
seen = []; t = torch.jit.trace(lambda x: seen.append(1) or x * len(seen), R(2), check_trace=False); t(A(2)), len(seen)
m = nn.Linear(2, 2); seen = []; m.register_forward_hook(lambda m, i, o: seen.append(1) or o * 2); t = torch.jit.trace(m, R(2)); t(A(2)), len(seen)
t = torch.jit.trace(lambda x: x * torch.no_grad()(torch.sin)(x), R(2)); x = G(2); t(x).sum().backward(); x.grad
x = R(2); t = torch.jit.trace(lambda a, b: a - 2 * b, (x, x)); t(A(2), R(2)), t(b=A(2), a=x)
t = torch.jit.trace(lambda d: d["a"] - d["b"], {"a": R(2), "b": R(2)}); t({"b": A(2), "a": R(2)})
t = torch.jit.trace(lambda x: (torch.zeros_like(x), x.new_ones(1), T([2]).to(x), x.cpu(), torch.as_tensor(x)), R(2)); t(A(2).double())
def f(x):;;  y = x.clone(); y[0] = x.size(0); y[1:] += x[:1]; y.t_(); return y;;torch.jit.trace(f, R(2))(A(3))
def f(x):;;  y = x * 2; y.data = y.data + 1; return y;;torch.jit.trace(f, R(2), check_trace=False)(A(2))
def f(x):;;  with torch.autocast("cpu"): return x @ x;;torch.jit.trace(f, R(2, 2), check_trace=False)(A(2, 2))  # cpu
class S(Function):;;  forward = staticmethod(lambda c, x: x * x.sum().item()); backward = staticmethod(lambda c, g: g * 3);;t = torch.jit.trace(lambda x: S.apply(x), R(2)); x = G(3); y = t(x); y.sum().backward(); y, x.grad
t = torch.jit.trace(lambda x: grad(x.sin().sum(), x, create_graph=True)[0], G(2), check_trace=False); t(G(2))
!m = nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.Tanh(), nn.Linear(3, 1))); t = torch.jit.trace(m, R(1, 2)); getattr(t, "1")(R(4, 3))
t = torch.jit.trace(nn.BatchNorm1d(2).eval(), R(3, 2)); u = copy.deepcopy(t).double(); u.running_mean += 1; u(R(4, 2).double()), t(R(4, 2))
m = nn.Linear(2, 2); t = torch.jit.trace(m, R(2)); t.weight = nn.Parameter(R(2, 2)); t(R(3, 2)).sum().backward(); t.weight.grad, m.weight.grad
inner = torch.jit.trace(nn.Linear(2, 2), R(2)); t = torch.jit.trace(nn.Sequential(inner, nn.Tanh()), R(2)); copy.deepcopy(t).double()(R(3, 2).double())
m = nn.GRU(2, 3, 2, batch_first=True, bidirectional=True); torch.jit.trace(m, R(2, 3, 2))(R(4, 5, 2))
c = __import__(torch.__name__ + '.utils.checkpoint', fromlist=['_']).checkpoint; t = torch.jit.trace(lambda x: c(torch.sin, x, use_reentrant=False), G(2)); x = G(3); grad(t(x).sum(), x)
m = nn.GRUCell(2, 3); torch.jit.trace(m, R(2, 2))(R(4, 2))
m = nn.LSTM(2, 3).requires_grad_(False); u = nn.utils.rnn; f = lambda x, n: u.pad_packed_sequence(m(u.pack_padded_sequence(x, n, enforce_sorted=False))[0]); torch.jit.trace(f, (R(3, 2, 2), T([2, 3])))(R(4, 3, 2), T([4, 1, 2]))
m = nn.Transformer(4, 2, 1, 1, 8, 0.0); torch.jit.trace(m, (R(3, 2, 4), R(2, 2, 4)))(R(5, 3, 4), R(4, 3, 4))
m = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"), nn.InstanceNorm2d(2), nn.Upsample(scale_factor=2), nn.ConvTranspose2d(2, 2, 2), nn.AdaptiveAvgPool2d(2), nn.Flatten()); torch.jit.trace(m, R(1, 1, 4, 4))(R(3, 1, 5, 6))
m = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)); t = torch.jit.trace(m, R(2)); [p.data.add_(1) for p in m.parameters()]; t(R(3, 2))
!torch.jit.trace(lambda x: sum(row for row in x), R(2))(R(3))
!torch.jit.trace(lambda x: x.split(1)[0], R(2))(R(3))
!torch.jit.trace(lambda x, y=2: x * y, R(2))(R(2), 3)
s = torch.jit.script(nn.Linear(2, 2)); t = torch.jit.trace(nn.Sequential(s), R(2)); t(R(3, 2))
""")  # noqa: E501
def test_traces(program):
    check(program)


def test_a_script_keeps_its_branches_inside_a_trace(same_as_torch):
    def run(torch, x):
        def folded(x):
            return x if bool(x.sum() > 0) else -x

        always, if_tracing = torch.jit.script(folded), torch.jit.script_if_tracing(folded)
        return torch.jit.trace(lambda x: always(x) + 2 * if_tracing(x) + 4 * folded(x), x.abs())(-x.abs())

    same_as_torch(run, randn(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: oneflow.tanh(x) + 1,
        lambda x: copy.copy(x) * 2,
        lambda x: flowshim.nn.functional.pad(x, (0, 1), value=x.sum()),
        lambda x: x.clone().requires_grad_().sum().backward() or x,
    ],
)
def test_a_trace_refuses_what_it_cannot_follow(function):
    before = dict(vars(flowshim.Tensor))
    with pytest.raises(NotImplementedError, match="trac"):
        flowshim.jit.trace(function, flowshim.ones(2))(flowshim.zeros(2))
    assert vars(flowshim.Tensor) == before


def test_only_a_value_that_leaves_the_trace_warns():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        flowshim.jit.trace(lambda x: x.view(x.size(0), -1), flowshim.ones(2))
    with pytest.warns(flowshim.jit.TracerWarning, match="item"):
        flowshim.jit.trace(lambda x: x * x.sum().item(), flowshim.ones(2))


@cases("""
torch.jit.trace(lambda x: nn.LayerNorm(3)(x) + nn.Parameter(torch.ones(3)), R(2, 3))(R(4, 3))
torch.jit.trace(lambda x: nn.Parameter(x) * x, R(3), check_trace=False)(R(3))
""")
def test_a_parameter_that_is_made_in_a_trace_is_a_constant(program):
    check(program)
