"""The small helpers that libraries borrow from PyTorch."""
# ruff: noqa: E501

import collections
import importlib
import inspect

import pytest

from compat_tests.snippets import cases, check

TREE = "P = torch.utils._pytree; import collections as c; N = c.namedtuple('N', 'a b'); t = {'x': [1, (2, None)], 'y': c.OrderedDict(k=N(3, 4.0)), 'z': c.defaultdict(list, q=5), 'd': c.deque([6], 3)}; "


@cases("""
s = P.tree_structure(t); repr(s), P.treespec_pprint(s), s.num_leaves, s.num_nodes, s.num_children, s == P.tree_structure(t), s.child(0).child(0).is_leaf(), hash(s) == hash(P.tree_structure(t))
[(P.keystr(path), P.key_get(t, path), leaf) for path, leaf in P.tree_leaves_with_path(t)], repr(P.tree_map_with_path(lambda p, a, b: len(p), t, t))
P._register_namedtuple(N, serialized_type_name='tests.N'); s = P.tree_structure(t); P.treespec_dumps(s), P.treespec_loads(P.treespec_dumps(s)) == s
P.tree_all_only(int, lambda x: x > 0, t), P.tree_any(lambda x: x is None, t), P.tree_any_only(float, lambda x: x < 0, t), P.arg_tree_leaves(t, k=[7]), P.tree_map_(str, t) is t
r = P.tree_map(torch.neg, A(2, 2).max(0)); type(r).__name__, r.values, P.is_structseq(r), P.is_namedtuple(r), P.is_namedtuple(N), P.tree_leaves(A(2, 3).shape)
s = P.tree_structure([(1, 2), {'a': 3}]); [P._broadcast_to_and_flatten(x, s) for x in (0, [1, 2], [(1, 2), 3], [1], [1, {'b': 2}])]
import dataclasses; D = dataclasses.make_dataclass('D', ['a', 'b']); P.register_dataclass(D); repr(P.tree_map(str, D(1, None))), repr(P.tree_structure(D([1], 2)))
P.treespec_tuple([P.treespec_leaf(), P.treespec_dict(a=P.treespec_leaf())]).unflatten('xy')
""")
def test_trees(program):
    check(TREE + program)


@cases("""
[torch.testing.assert_close(a, b) for a, b in [(1.0, 1.0 + 1e-9), ({'a': [T(1.0)]}, {'a': (T(1.000001),)}), (np.ones(2), np.ones(2)), (None, None), (T([1j]), T([1j])), (nn.Parameter(T(1.0)), T(1.0))]]
torch.testing.assert_close(T([1, 2]), T([1.0, 2.0]), check_dtype=False), torch.testing.assert_close(T(nan), T(nan), equal_nan=True)
!torch.testing.assert_close(T([1j]), T([2j]))
!torch.testing.assert_close(T(2**60), T(2**60 + 1))
!torch.testing.assert_close(T(1.0), 1.0)
!torch.testing.assert_close({'a': 1}, {'b': 1})
!torch.testing.assert_close(A(2, 2).T.contiguous().T, A(2, 2), check_stride=True)
!torch.testing.assert_close(A(2, 2).to_sparse(), A(2, 2))
[torch.testing.make_tensor(2, 3, dtype=d, device='cpu', noncontiguous=True) for d in (torch.float32, torch.uint8, torch.bool, torch.complex64)] # cpu
u = torch._utils; ts = [R(2, 2).T, R(3)]; flat = u._flatten_dense_tensors(ts); flat, u._unflatten_dense_tensors(flat, ts), u._element_size(torch.bfloat16), u._get_device_index('cuda:1'), u._get_device_index('cpu', allow_cpu=True)
!try: [][0];;except IndexError: w = torch._utils.ExceptionWrapper();;w.reraise()
torch.sym_max(1, 0.5), torch.sym_min(2, 3), torch.sym_int(2.5), torch.sym_not(True), torch.sym_sum([1, 2]), torch.get_device_module('cpu') is torch.cpu, isinstance(torch.__config__.show(), str)
!torch._check_value(False, lambda: 'no')
!torch._check_tensor_all(T([True, False]))
f = torch.futures.Future(); g = f.then(lambda it: it.value() + 1); before = g.done(); f.set_result(2); before, torch.futures.wait_all([f, g])
!f = torch.futures.Future(); f.set_exception(ValueError('no')); f.wait()
import importlib; d = importlib.import_module(torch.__name__ + '.utils.weak').WeakIdKeyDictionary(); a, b = R(2), R(2); d[a] = 1; d[b] = 2; del b; len(d), d[a], R(2) in d
x = R(3); torch.fix_(x), torch.deg2rad_(x), torch._VF.tanh(x), torch._foreach_max([x]), torch._foreach_round([x]), x.is_xla
list(torch.optim.Optimizer._group_tensors_by_device_and_dtype([[A(1), A(2), A(3)], [A(4), None, A(5)], []], True).values())
a, b = G(8, 4), G(3, 4, 8); y = F.grouped_mm(a, b, offs=T([3, 3, 8], dtype=torch.int32)); y, grad(y, [a, b], R(8, 8))
o = T([4, 8], dtype=torch.int32); F.grouped_mm(R(4, 8), R(8, 4), offs=o), F.grouped_mm(R(2, 4, 4), R(4, 8), offs=o), torch._grouped_mm(R(2, 4, 4), R(2, 4, 8))
!F.grouped_mm(R(8, 4), R(2, 4, 8))
s = torch.Size([T(2), np.int64(3)]); [type(n).__name__ for n in s], s[1:], s + (1,), torch.Size([4]) + s, (1,) + R(2).shape, s * 2, torch.ones(s).view(s), copy.deepcopy(s), isinstance(s, torch.Size), torch.Size(T([1, 2])).numel(), isinstance(torch.distributed.ReduceOp.SUM, torch.distributed.ReduceOp.RedOpType)
""")
def test_helpers(program):
    check(program)


SETTINGS = dict(
    amsgrad=True, beta1=0.8, beta2=0.9, lr=0.1, weight_decay=0.1, eps=1e-6, maximize=False, momentum=0.5, dampening=0.1, nesterov=False, alpha=0.9, centered=True,
    lr_decay=0.1, rho=0.9, momentum_decay=0.01, step_size_min=0.01, step_size_max=2.0, etaminus=0.5, etaplus=1.2, lambd=0.01, t0=1,
)  # fmt: skip


@pytest.mark.parametrize("name", "adam adamw sgd rmsprop adagrad adadelta adamax nadam radam rprop asgd".split())
def test_an_optimizer_as_a_function(same_as_torch, name):
    kinds = collections.defaultdict(list)
    for each in inspect.signature(getattr(importlib.import_module(f"torch.optim.{name}"), name)).parameters.values():
        if each.default is each.empty:
            kinds[each.kind == each.KEYWORD_ONLY].append(each.name)

    def run(torch):
        update = getattr(importlib.import_module(f"{torch.__name__}.optim.{name}"), name)
        scalars = ("state_steps", "mu_products", "mus", "etas")
        lists = [
            [torch.tensor(1.0, device="cpu") if key in scalars else torch.rand(3) / (100 if key == "grad_avgs" else 1)]
            for key in kinds[False]
        ]
        for _ in range(3):
            update(*lists, **{key: SETTINGS[key] for key in kinds[True]})
        return lists

    same_as_torch(run)
