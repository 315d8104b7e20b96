"""The old sparse constructors, and skip_init."""

from compat_tests.snippets import cases, check


@cases("""
torch.sparse.LongTensor(T([[0], [1]]), T([inf]), (1, 2))
torch.sparse.FloatTensor(T([[0, 1]]), T([3, 4])), torch.sparse.FloatTensor(T([[0]]), T([0.1]).double())
torch.sparse.DoubleTensor(2, 3), torch.sparse.LongTensor(torch.Size([2])), tuple(torch.sparse.FloatTensor().shape)
m = nn.utils.skip_init(nn.Linear, 2, 3, dtype=torch.float64); R(1), m.weight.requires_grad, nn.init.ones_(m.weight)
!nn.utils.skip_init(nn.ReLU)
!nn.utils.skip_init(dict)
""")
def test_programs(program):
    check(program)
