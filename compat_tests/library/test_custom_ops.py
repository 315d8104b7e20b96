"""torch.library: ops that a program defines."""
# ruff: noqa: E501

from collections.abc import Sequence

import pytest

from compat_tests.oracle import randn
from compat_tests.snippets import cases, check

TWICE = (
    "op = torch.library.custom_op('tests::twice', lambda x: x * 2, mutates_args=(), schema='(Tensor x) -> Tensor');;"
)
LIBRARY = "with torch.library._scoped_library('scoped', 'FRAGMENT') as lib:;; "


@cases(f"""
{TWICE}op(A(3)), torch.ops.tests.twice(A(2)), torch.ops.tests.twice.default(x=A(2)), op(G(2)).requires_grad
{TWICE}o = torch.ops.tests.twice;;[*map(str, (op, o, o.default, o.default._schema)), repr(o), repr(o.default), o.overloads(), o.default.name(), o.default.__name__]
!{TWICE}op(G(2)).sum().backward()
!{TWICE}op(1.0)
!{TWICE}op(A(2), A(2))
!{TWICE}op()
!{TWICE}torch.ops.tests.twice.absent
!torch.ops.tests.absent
{TWICE}op.register_kernel('cpu')(lambda x: x * 3);;a = op(A(2));;with op.set_kernel_enabled('cpu', False): b = op(A(2));;a, b # cpu
{TWICE}op.register_autocast('cpu', torch.bfloat16);;with torch.autocast('cpu'): y = op(A(2)), op(A(2).double());;y, op(A(2)) # cpu
{TWICE}op.register_vmap(lambda info, dims, x: (x * 2, dims[0]));;torch.vmap(op)(A(2, 3))
{TWICE}torch.jit.trace(lambda x: op(x) + 1, A(2))(A(3))
{TWICE}op.register_autograd(lambda ctx, g: g * 5);;x = G(2);;op(x).sum().backward();;x.grad
{TWICE}class M(torch.overrides.TorchFunctionMode):;; def __torch_function__(self, f, t, a=(), k=None): return str(f);;x = A(2);;with M(): y = op(x);;y
!torch.library.custom_op('tests::same', lambda x: x.view(-1), mutates_args=(), schema='(Tensor x) -> Tensor')(A(2))
!torch.library.custom_op('tests::wrong', lambda x: None, mutates_args=('x',), schema='(Tensor x) -> ()')
!torch.library.custom_op('tests::untyped', lambda x: x, mutates_args=())
!torch.library.custom_op('tests::gpu', lambda x: x + 1, mutates_args=(), device_types='cuda', schema='(Tensor x) -> Tensor')(A(2)) # cpu
def f(x, by=2): x.add_(by);;x = A(2);;torch.library.custom_op('tests::bump', f, mutates_args=('x',), schema='(Tensor(a!) x, float by=2) -> ()')(x), x
{LIBRARY}lib.define('f(Tensor x, int[2] n=3, *, str s="a, b") -> (Tensor, int[], str)');; lib.impl('f', lambda x, n=[3, 3], s='a, b': (x + 1, n, s), 'CompositeExplicitAutograd');; y = torch.ops.scoped.f(A(2)), torch.ops.scoped.f(A(1), (1, 2), s='c');;y, hasattr(torch.ops.scoped, 'f')
{LIBRARY}lib.define('g.a(Tensor x) -> Tensor');; lib.define('g.b(Tensor x, Tensor y) -> Tensor');; lib.impl('g.a', torch.sin);; lib.impl('g.b', torch.mul);; x = G(2);; (torch.ops.scoped.g(x) + torch.ops.scoped.g(x, x)).sum().backward();;x.grad
!{LIBRARY}lib.define('h(Tensor x) -> Tensor');; lib.define('h(Tensor x) -> Tensor');;0
{LIBRARY}torch.library.define('scoped::k', '(Tensor x) -> Tensor', lib=lib);; torch.library.impl('scoped::k', 'default', lib=lib)(lambda x: x.exp());; torch.library.register_autograd('scoped::k', lambda ctx, g: -g, lib=lib);; x = G(2);; y = grad(torch.ops.scoped.k(x).sum(), x);;y
""")
def test_program(program):
    check(program)


def test_a_schema_is_inferred_from_annotations(same_as_torch):
    def schemas(torch):
        T = torch.Tensor

        def first(x: T, y: T | None, z: list[T], n: int = 1, *, s: str = "a", f: float = 0.5) -> tuple[T, T]: ...
        def second(x: T, sizes: Sequence[int], dtype: torch.dtype, device: torch.device, b: bool = True) -> None: ...
        def third(x: T, scale: int | float | bool, n: int | None = None) -> list[T]: ...

        infer = torch.library.infer_schema
        return infer(first, mutates_args=()), infer(second, mutates_args=["x"]), infer(third, mutates_args="unknown")

    same_as_torch(schemas)


def test_autograd_follows_lists_and_keywords_twice(same_as_torch):
    def derivatives(torch, a, b, scale):
        @torch.library.custom_op("tests::squares", mutates_args=())
        def squares(xs: list[torch.Tensor], scale: torch.Tensor, *, shift: float = 0.0) -> list[torch.Tensor]:
            return [x * x * scale + shift for x in xs]

        seen = []

        def setup_context(ctx, inputs, keyword_only_inputs, output):
            ctx.save_for_backward(inputs[1], *inputs[0])
            seen.append(keyword_only_inputs)

        def backward(ctx, gradients):
            scale, *xs = ctx.saved_tensors
            seen.append(ctx.needs_input_grad)
            return [2 * g * x * scale for g, x in zip(gradients, xs)], sum(g * x * x for g, x in zip(gradients, xs))

        squares.register_autograd(backward, setup_context=setup_context)
        first, second = squares([a, b], scale, shift=1.0)
        return torch.autograd.grad((first * second).sum(), [a, b, scale], create_graph=True), list(seen)

    same_as_torch(derivatives, randn(3), randn(3, seed=1), randn(3, seed=2), grad=True)


def test_a_compiled_library_is_refused():
    import flowshim

    with pytest.raises(OSError, match="cannot load kernels.so"):
        flowshim.ops.load_library("kernels.so")
