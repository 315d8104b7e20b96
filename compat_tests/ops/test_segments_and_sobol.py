# ruff: noqa: E501

from compat_tests.snippets import cases, check

PROGRAMS = r"""
x = G(6, 2); ys = [torch.segment_reduce(x, r, lengths=T([2, 0, 4])) for r in ("sum", "mean", "max", "min", "prod")]; ys, [grad(y[::2].square().sum(), x) for y in ys]
[torch._segment_reduce(R(6), r, offsets=T([1, 3, 3, 5]), initial=0.5) for r in ("sum", "mean", "amax", "amin", "prod")]
torch.segment_reduce(R(2, 4, 3), "mean", lengths=T([[1, 3], [2, 2]]), axis=1)
!torch.segment_reduce(R(4), "sum", lengths=T([1, 2]))
e = torch.quasirandom.SobolEngine(40); e.draw(5), e.fast_forward(1000).draw(3), e.reset().draw_base2(2), repr(e) # cpu
e = torch.quasirandom.SobolEngine(5, True, 3); e.draw(9, dtype=torch.float64) * 2**30 % 64, e.draw(2), repr(e) # cpu
torch.quasirandom.SobolEngine(2, True).draw(4), torch.rand(1) # cpu
!torch.quasirandom.SobolEngine(0)
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)
