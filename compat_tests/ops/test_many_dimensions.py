"""OneFlow's gather and scatter take 8 dimensions. flowshim's take any number."""

from compat_tests.snippets import cases, check

START = "x = G(*[2] * 10);;i = torch.randint(2, [2] * 9 + [1]);;"


@cases("""
y = x.gather(3, i);;y, grad(y.square().sum(), x)
y = x.max(4).values + x.sort(0).values.median(2).values;;y, grad(y.sum(), x)
y = x.scatter(9, i, x[..., 1:] * 2) + x.scatter_add(1, i, x[..., :1]);;y, grad(y.square().sum(), x)
""")
def test_program(program):
    check(START + program)
