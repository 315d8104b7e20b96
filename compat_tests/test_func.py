"""torch.func, and the trees that it works on."""

import collections
import importlib

import pytest

from compat_tests.snippets import cases, check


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
