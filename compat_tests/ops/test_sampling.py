"""The same seed gives PyTorch's numbers, and leaves the stream where PyTorch leaves it."""
# ruff: noqa: E501

from compat_tests.snippets import cases, check

PROGRAMS = r"""
torch.rand(5), torch.rand(40), torch.rand(3, dtype=torch.double), torch.empty(4).uniform_(-2, 3), torch.rand(1)
torch.randn(3), torch.randn(2), torch.randn(16), torch.randn(37), torch.randn(20, dtype=torch.double), torch.randn(()), torch.empty(33).normal_(1, 2), torch.rand(1)
torch.rand(20, dtype=torch.half), torch.rand(20, dtype=torch.bfloat16), torch.rand(1)
torch.randn(20, dtype=torch.half), torch.randn(3, dtype=torch.bfloat16), torch.rand(1)
torch.randint(10, (5,)), torch.randint(-3, 2**27, (3,)), torch.randint(2**29, (3,)), torch.randint(2**40, (3,)), torch.randint(low=1, high=3, size=(2,), dtype=torch.float), torch.randint_like(A(3), 5), torch.rand(1)
[torch.empty(2, dtype=d).random_() for d in (torch.long, torch.int, torch.uint8, torch.float, torch.bool)], torch.empty(3).random_(4), torch.empty(3).random_(2, 9), torch.rand(1)  # cpu
torch.randperm(10), torch.randperm(1), torch.randperm(0), torch.randperm(1000), torch.rand(1)
torch.bernoulli(torch.rand(20)), torch.empty(20).bernoulli_(0.3), torch.empty(9).bernoulli_(torch.rand(9)), torch.bernoulli(torch.rand(5).double()), torch.rand(1)
torch.empty(9).exponential_(2), torch.empty(4).cauchy_(), torch.empty(4).log_normal_(), torch.empty(4).geometric_(0.3), torch.rand(1)
w = torch.rand(3, 6); w.multinomial(1), w.multinomial(3), w.multinomial(9, True), w[0].multinomial(4, True), torch.rand(1)
torch.normal(A(3), 2.0), torch.normal(1.0, A(20)), torch.normal(A(3), A(3)), torch.normal(0, 1, size=(2, 9)), torch.rand(1)
x = torch.ones(4, 3, 2, 5); F.dropout(x, 0.3), F.dropout2d(x), F.alpha_dropout(x, 0.2, True), F.dropout1d(x[0]), F.dropout(x.transpose(0, 2)), F.rrelu(-x, training=True), F.gumbel_softmax(x, hard=True), torch.rand(1)
x = torch.empty(5, 6).t(); torch.rand_like(x), torch.randn_like(x), x.uniform_().clone(), x.normal_().clone(), x[:, ::2].normal_(), torch.rand(1)
torch.poisson(T([0.0, 0.5, 3.0, 25.0, 400.0] * 4)), torch.rand(1)
torch._standard_gamma(T([0.3, 1.0, 7.0] * 4)), torch._sample_dirichlet(T([[0.5, 2.0]])), torch.rand(1)
torch.randn(3); saved = torch.get_rng_state(); a = torch.randn(5); torch.set_rng_state(saved); saved, a, torch.randn(5)
torch.get_rng_state()
g = torch.Generator(); a = torch.rand(2, generator=g); g.manual_seed(2**40 + 5); a, torch.randperm(5, generator=g), g.initial_seed(), torch.initial_seed(), torch.rand(1)  # cpu
with torch.random.fork_rng(): a = torch.rand(2);;a, torch.rand(2)
torch.randn(9_000_001)[-40:], torch.rand(1)
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)
