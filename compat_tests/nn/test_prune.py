"""nn.utils.prune: the same masks as PyTorch's, and modules that each can load from the other."""
# ruff: noqa: E501

import io

import pytest

from compat_tests.oracle import assert_same, plain
from compat_tests.snippets import cases, check

START = "p = __import__('importlib').import_module(torch.__name__ + '.nn.utils.prune');;m = nn.Conv2d(3, 4, 2);;"


@cases("""
p.identity(m, 'bias');;p.l1_unstructured(m, 'weight', 0.3);;m.state_dict(), m.weight, p.is_pruned(m), p.is_pruned(nn.ReLU())
p.random_unstructured(m, 'weight', 7);;p.random_unstructured(m, 'weight', 0);;p.random_structured(m, 'weight', 0.5, 0);;p.random_structured(m, 'weight', 1, -1).state_dict(), torch.rand(1)
p.ln_structured(m, 'weight', 1, 2, 0);;p.l1_unstructured(m, 'weight', 0.5, R(4, 3, 2, 2));;p.ln_structured(m, 'weight', 0.4, -inf, 1).state_dict(), [type(x).__name__ for x in [*m._forward_pre_hooks.values()][0]]
p.custom_from_mask(m, 'bias', T([1, 0, 1, 0]));;m(R(1, 3, 3, 3)).sum().backward();;m.bias_orig.grad, p.remove(m, 'bias').state_dict(), m.bias.is_leaf, p.is_pruned(m)
n = p.l1_unstructured(nn.Linear(5, 2), 'weight', 2);;p.global_unstructured([(m, 'weight'), (n, 'weight')], p.L1Unstructured, {(n, 'weight'): R(2, 5)}, amount=0.4);;m.weight, n.weight
p.L1Unstructured(2).prune(R(5)), p.LnStructured(1, 'fro', 0).prune(R(3, 2, 2))
class Odd(p.BasePruningMethod):;; PRUNING_TYPE = 'unstructured';; def compute_mask(self, t, default_mask): return default_mask * (torch.arange(t.numel()) % 2).view_as(t);;Odd.apply(m, 'bias');;Odd.apply(m, 'bias');;m.bias
try: p.l1_unstructured(m, 'bias', 9);;except ValueError: pass;;sorted(m.state_dict())
!p.l1_unstructured(m, 'bias', 1.5)
!p.l1_unstructured(m, 'bias', '1')
!p.ln_structured(m, 'bias', 1, 2, 0)
!p.remove(m, 'bias')
!p.global_unstructured([(m, 'weight')], p.RandomStructured, amount=1)
""")
def test_program(program):
    check("!" * program.startswith("!") + START + program.removeprefix("!"))


@pytest.mark.cpu_only
@pytest.mark.parametrize("order", [1, -1])
def test_a_pruned_module_opens_in_the_other(order):
    import torch.nn.utils.prune

    import flowshim.nn.utils.prune

    writer, reader = (torch, flowshim)[::order]
    module, file = writer.nn.Linear(4, 3), io.BytesIO()
    writer.nn.utils.prune.l1_unstructured(module, "weight", 2)
    writer.nn.utils.prune.ln_structured(module, "weight", 1, 2, 0)
    writer.save(module, file)
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_same(plain(writer, module(writer.ones(4))), plain(reader, loaded(reader.ones(4))))
    assert_same(plain(writer, module.weight), plain(reader, reader.nn.utils.prune.remove(loaded, "weight").weight))
