"""torch.func, and the trees that it works on."""

import collections
import importlib

import pytest

import flowshim
from compat_tests.oracle import randn
from compat_tests.snippets import cases, check
from flowshim._backend import flow as oneflow


@cases("""
g, v = torch.func.grad_and_value(lambda x: x.sin().sum())(R(3)); g.numpy(), g.requires_grad, v.requires_grad
w = G(3); g = torch.func.grad(lambda x: (x * w).sin().sum())(R(3)); g.sum().backward(); g.requires_grad, w.grad
x = G(3); g = torch.func.grad(lambda x: x.sin().sum())(x); g.sum().backward(); x.grad
w = G(3); g, v = torch.func.grad_and_value(lambda x: x.sin().sum() + w.sum())(R(3)); g.requires_grad, v.requires_grad
w = G(3); torch.set_grad_enabled(False); [t.requires_grad for t in torch.func.grad_and_value(lambda x: (x * w).sin().sum())(w)]
g, aux = torch.func.grad(lambda x: (x.sum(), {"a": x, "b": x * 2}), has_aux=True)(R(3)); aux, [t.requires_grad for t in aux.values()]
y, pull = torch.func.vjp(torch.sin, R(3)); y.requires_grad, pull(R(3))[0].requires_grad, pull(G(3))[0].requires_grad
!_, pull = torch.func.vjp(lambda x: {"a": x * 2, "b": x * 3}, R(2)); pull({"b": A(2), "a": -A(2)})
f = lambda x: x.sin().sum(); [t.requires_grad for t in (torch.func.hessian(f)(R(2)), torch.func.jacrev(f)(R(2)), torch.func.jacfwd(f)(G(2)))]
out = torch.func.jvp(lambda x, y: x.sin() * y, (R(2), R(2)), (R(2), R(2))); out, [t.requires_grad for t in out]
w = G(2); _, t = torch.func.jvp(lambda x: (x * w).sin(), (R(2),), (R(2),)); t.sum().backward(); w.grad
torch.func.jvp(lambda p: ({"y": p["a"] * p["b"]}, p["a"]), ({"a": R(2), "b": R(2)},), ({"a": R(2), "b": R(2)},), has_aux=True)
torch.vmap(torch.func.grad(lambda x: x.sin().sum()))(R(2, 3)).requires_grad
!torch.vmap(lambda x: x + torch.rand(()))(R(2))
!torch.vmap(lambda x: F.dropout(x))(R(2, 4))
!g = torch.Generator(); torch.vmap(lambda x: x + torch.randn(2, generator=g))(R(2))
!torch.vmap(torch.vmap(lambda x: x + torch.rand(()), randomness="different"))(R(2, 2))
!torch.vmap(torch.sin, randomness="some")(R(2))
torch.vmap(lambda x: F.dropout(x, training=False))(R(2, 4))
torch.vmap(lambda x: x + torch.rand(2) * torch.randn(2), randomness="same")(R(3, 2)), R(1)
torch.vmap(lambda x: F.dropout(x), randomness="same")(R(3, 8)), R(1)
g = torch.Generator(); torch.vmap(lambda x: x + torch.rand(2, generator=g), randomness="same")(R(3, 2))
torch.vmap(lambda x: x + torch.rand(2), randomness="different")(R(3, 2)), R(1)
torch.vmap(lambda x: F.dropout(x), randomness="different")(R(3, 8)), R(1)
""")  # noqa: E501
def test_programs(program):
    check(program)


@cases("""
seen = []; torch.vmap(lambda x: seen.append(1) or x * len(seen))(R(3)), len(seen)
seen = []; torch.vmap(lambda x: seen.append(1) or x * len(seen), chunk_size=2)(R(3)), len(seen)
np.random.seed(0); torch.vmap(lambda x: x + np.random.rand())(R(3)), np.random.rand()
c = torch.zeros(()); torch.vmap(lambda x: x + c.add_(1))(R(3)), c
x = R(3, 2); torch.vmap(lambda row: row.add_(x.sum()))(x), x
x = R(3, 2); y = torch.vmap(lambda row: row[1:], out_dims=1)(x); y += 1; x, y
x = G(3, 2); torch.vmap(lambda row: row.expand(2, 2).T)(x).sin().sum().backward(); x.grad
c = R(2); y = torch.vmap(lambda x: c)(R(3)); c += 1; y
c = R(3, 2); torch.vmap(lambda i: c[i].add_(1))(T([1, 1])), c
x = R(2, 3, 2); torch.vmap(lambda rows, i: rows[i].add_(1))(x, T([1, 1])), x
torch.vmap(lambda x: x.sin(), out_dims=1)(R(3, 2)).stride()
torch.vmap(lambda x: (x, 2), out_dims=(0, None))(R(2))
def f(x):;;  y = torch.zeros_like(x); y[0] = x[1]; y += len(x); y.unsqueeze_(0); return y.max(1), sum(x), 1 - x;;torch.vmap(f)(R(3, 2))
c = R(4, 2); torch.vmap(lambda x: torch.vmap(lambda y: x * y + x.sum())(c))(R(3, 2))
torch.vmap(torch.vmap(torch.dot, (None, 0)), (0, None))(R(3, 2), R(4, 2))
x = G(3); y = x.sin() * x; torch.vmap(lambda v: grad(y, x, v))(R(2, 3))
torch.func.grad(lambda x: torch.vmap(torch.func.jacrev(torch.sin))(x).sum())(R(3, 2))
m = nn.TransformerEncoderLayer(4, 2, 8, 0.0); torch.vmap(m)(R(3, 2, 4))
m = nn.BatchNorm1d(2).eval(); torch.vmap(m)(R(3, 4, 2))
mean, var = torch.zeros(3, 2), torch.ones(3, 2); torch.vmap(lambda *a: F.batch_norm(*a, training=True))(R(3, 4, 2), mean, var), mean, var
torch.vmap(lambda x: x + torch.rand(2) * torch.rand(()), randomness="different")(R(3, 2)), R(1)
torch.vmap(lambda x: F.dropout(x) + torch.rand(4), randomness="same", chunk_size=2)(R(3, 4)), R(1)
gs = [torch.Generator()]; torch.vmap(lambda x: x + torch.rand(2, generator=gs[0]), randomness="same")(R(3, 2))
torch.vmap(lambda x: (torch.manual_seed(1), x * 2)[1])(R(2)), R(1)
!gs = [torch.Generator()]; torch.vmap(lambda x: x + torch.rand(2, generator=gs[0]))(R(3, 2))
!torch.vmap(lambda x: x + torch.empty(2).normal_(), randomness="different")(R(3, 2))
!c = torch.zeros(2); torch.vmap(lambda x: c.add_(x))(R(3, 2))
!def f(x):;;  c = torch.zeros(2); c[0] = x; return c;;torch.vmap(f)(R(3))
!def f(x):;;  c = G(2) * 2; c += x; return c;;torch.vmap(f)(R(3))
!c = torch.zeros(2); torch.vmap(lambda x: c.expand_as(x).add_(x))(R(3, 2))
!c = torch.zeros(2); torch.vmap(lambda x: torch.add(x, 1, out=c))(R(3, 2))
!torch.vmap(lambda x: x.add_(1))(R(2).expand(3, 2))
!torch.vmap(nn.BatchNorm1d(2))(R(3, 4, 2))
!torch.vmap(lambda x: x * x.item())(R(3))
!torch.vmap(lambda x: x if x > 0 else -x)(R(3))
!torch.vmap(lambda x: T(x.numpy()))(R(3))
!torch.vmap(lambda x: x[x > 1])(A(2, 2))
!torch.vmap(lambda x: x.sum().backward() or x)(G(3))
!torch.vmap(lambda x: x, out_dims=None)(R(3))
!torch.vmap(lambda x: 1)(R(3))
!seen = []; torch.vmap(lambda x: seen.append(x) or x)(R(3)); seen[0] + 1
""")  # noqa: E501
def test_vmap_runs_its_function_once(program):
    check(program)


@pytest.mark.parametrize("has_rule", [False, True])
def test_vmap_of_a_custom_function(same_as_torch, has_rule):
    def run(torch, x):
        calls = []

        class Scale(torch.autograd.Function):
            generate_vmap_rule = not has_rule
            setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(output))
            backward = staticmethod(lambda ctx, g: (g * ctx.saved_tensors[0], None))
            if has_rule:
                vmap = staticmethod(lambda info, dims, x, k: (Scale.apply(x, k) + info.batch_size, dims[0]))

            @staticmethod
            def forward(x, k):
                calls.append(1)
                return x * k * len(calls)

        y = torch.vmap(torch.vmap(lambda x: Scale.apply(x, 2)))(x.requires_grad_())
        return y, torch.autograd.grad(y.sum(), x), len(calls)

    same_as_torch(run, randn(3, 2, 2))


def test_no_call_under_vmap_goes_around_the_samples():
    with pytest.raises(RuntimeError):
        flowshim.vmap(oneflow.tanh)(flowshim.ones(2))
    with pytest.raises(NotImplementedError, match="vmap"):
        flowshim.vmap(lambda x: setattr(x, "data", x * 2))(flowshim.ones(2))
    with pytest.raises(NotImplementedError, match="vmap"):
        flowshim.vmap(lambda x: x.as_strided((1,), (1,), 1))(flowshim.ones(2, 2))


Point = collections.namedtuple("Point", "x y")
TREES = [
    ({"a": 1, "b": 10}, {"b": 20, "a": 2}),
    (collections.OrderedDict(a=1, b=[10]), {"b": [20], "a": 2}),
    (collections.defaultdict(list, a=1, b=2), {"b": 3, "a": 4}),
    (collections.deque([1, 2], 3), collections.deque([3, 4])),
    (Point(1, 2), Point(3, 4)),
    ([1, 2], [[3, 4], 5]),
    ([1, None], [2, 3]),
    ({"a": 1}, {"b": 1}),
    ([1, 2], [1, 2, 3]),
    ([1, 2], (1, 2)),
    ([[1], 2], [1, 2]),
    (Point(1, 2), (1, 2)),
]


def pytree(torch):
    return importlib.import_module(f"{torch.__name__}.utils._pytree")


@pytest.mark.parametrize("first, second", TREES, ids=str)
def test_tree_map_pairs_parts(same_as_torch, first, second):
    def run(torch):
        try:
            return repr(pytree(torch).tree_map(lambda a, b: f"{a}:{b}", first, second))
        except ValueError:
            return "mismatch"

    same_as_torch(run)


def test_choosing_leaves(same_as_torch):
    def run(torch):
        trees, tree = pytree(torch), [1, (2.0, 3), {"a": "b"}]
        with pytest.raises(ValueError):
            trees.tree_unflatten([1, 2], trees.tree_flatten([0])[1])
        chosen = [trees.tree_map_only(kind, str, tree) for kind in (int, (int, float), int | str, lambda x: x == 3)]
        return chosen, trees.tree_map(str, tree, is_leaf=lambda node: isinstance(node, tuple))

    same_as_torch(run)


@cases("""
torch.vmap(lambda x: torch.distributions.Categorical(logits=x).log_prob(T(1)))(R(3, 4))
!torch.vmap(lambda x: torch.distributions.Normal(0.0, x, validate_args=True).mean)(T([1.0, -1.0]))
""")
def test_distributions_check_all_samples_at_once(program):
    check(program)


def test_a_library_may_replace_the_steps_of_vmap_and_keep_what_they_made(same_as_torch, monkeypatch):
    def run(torch, x):
        steps, kept = importlib.import_module(f"{torch.__name__}._functorch.vmap"), []

        def create(dims, leaves, level, structure):
            kept[:] = kept or [steps._add_batch_dim(leaves[0], dims[0], level)]
            return tuple(kept)

        monkeypatch.setattr(steps, "_create_batched_inputs", create)
        with torch.no_grad():
            first = torch.vmap(torch.sin)(x)
            x.mul_(2)
        return first, torch.vmap(torch.sin)(x)

    same_as_torch(run, randn(3, 2), grad=True)


def test_a_plain_tensor_has_no_tangent():
    check("tuple(torch.autograd.forward_ad.unpack_dual(R(2)))")
