"""Reductions, rankings, norms and matrix products."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ._graph import BOOL, INT64, Graph, Index, Operand, Value, expect
from ._pointwise import clamp, extreme
from ._shapes import flatten
from ._sizes import Size
from ._table import TRANSLATIONS, listed, translates

Dims = int | Sequence[int] | None


def _axes(input: Value, dim: Dims) -> list[int]:
    return [input.axis(int(each)) for each in ([] if dim is None else listed([dim])) or range(input.rank)]


def reduced(kind: str, g: Graph, input: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    if input.dtype.itemsize < 4 and input.dtype.kind != "f":
        input = g.cast(input, np.dtype(np.int32))
    return g.along(f"Reduce{kind}", input, _axes(input, dim), keepdims=int(keepdim)) if input.rank else input


def _typed(
    kind: str, g: Graph, input: Value, dim: Dims, keepdim: bool, *, like: np.dtype, dtype: object = None
) -> Value:
    return reduced(kind, g, g.cast(input, like), dim, keepdim)


for _name, _kind in dict(sum="Sum", mean="Mean", prod="Prod", amax="Max", amin="Min", logsumexp="LogSumExp").items():
    TRANSLATIONS[_name] = functools.partial(_typed, _kind)


@translates("any")
def _any(g: Graph, input: Value, dim: Dims, keepdim: bool) -> Value:
    return reduced("Sum", g, g.cast(g.cast(input, BOOL), INT64), dim, keepdim) > 0


def _place_of(kind: str, g: Graph, input: Value, dim: int | None, keepdim: bool) -> Value:
    if input.dtype == BOOL:
        input = g.cast(input, np.dtype(np.int32))
    if dim is None:
        return g.reshape(_place_of(kind, g, flatten(g, input), 0, False), [1] * input.rank * keepdim)
    return g.op(f"Arg{kind}", input, axis=dim, keepdims=int(keepdim))


def _extreme(
    kind: str, g: Graph, input: Value, dim: Index | None, keepdim: bool, *, other: Value | None, like: np.dtype
) -> object:
    if other is not None or isinstance(dim, Value):
        return extreme(kind, g, input, dim if other is None else other, like=like)  # type: ignore[arg-type]
    values = reduced(kind, g, input, dim, keepdim)
    return values if dim is None else (values, _place_of(kind, g, input, dim, keepdim))


for _kind in ("Max", "Min"):
    TRANSLATIONS[_kind.lower()] = functools.partial(_extreme, _kind)
    TRANSLATIONS[f"arg{_kind.lower()}"] = functools.partial(_place_of, _kind)


@translates("var")
def _variance(
    g: Graph, input: Value, dim: Dims, unbiased: bool | None, keepdim: bool, *, correction: float | None
) -> Value:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    centred = input - reduced("Mean", g, input, dim, True)
    count = g.cast(g.product([g.size(input, axis) for axis in _axes(input, dim)]), input.dtype)
    return reduced("Sum", g, centred * centred, dim, keepdim) / (
        count - (int(unbiased is not False) if correction is None else correction)
    )


@translates("linalg.vector_norm")
def norm(
    g: Graph, input: Value, order: float, dim: Dims, keepdim: bool, *, like: np.dtype, dtype: object = None
) -> Value:
    input = g.cast(input, like)
    if order in (1, 2):
        return reduced(f"L{int(order)}", g, input, dim, keepdim)
    if math.isinf(order):
        return reduced("Max" if order > 0 else "Min", g, g.op("Abs", input), dim, keepdim)
    if not order:
        return reduced("Sum", g, g.cast(g.cast(input, BOOL), like), dim, keepdim)
    powers = g.op("Pow", g.op("Abs", input), g.cast(order, like))
    return g.op("Pow", reduced("Sum", g, powers, dim, keepdim), g.cast(1 / order, like))


@translates("norm")
def _old_norm(
    g: Graph, input: Value, p: float | str | None, dim: Dims, keepdim: bool, dtype: object, *, like: np.dtype
) -> Value:
    expect(p != "nuc", "the nuclear norm needs a factorization")
    return norm(g, input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, like=like)


@translates("linalg.norm")
def _any_norm(
    g: Graph, input: Value, order: float | None, dim: Dims, keepdim: bool, *, dtype: object, like: np.dtype
) -> Value:
    expect(order in (None, "fro") or len(_axes(input, dim)) == 1, "it is a norm of matrices")
    return _old_norm(g, input, order, dim, keepdim, dtype, like=like)


@translates("F.normalize")
def _normalize(g: Graph, input: Value, p: float, dim: Dims, eps: float) -> Value:
    return input / clamp(g, norm(g, input, p, dim, True, like=input.dtype), eps, like=input.dtype)


@translates("F.cosine_similarity")
def _cosine(g: Graph, first: Value, second: Value, dim: int, eps: float) -> Value:
    first, second = first + second * 0, second + first * 0
    return reduced("Sum", g, _normalize(g, first, 2, dim, eps) * _normalize(g, second, 2, dim, eps), dim)


@translates("cdist")
def _cdist(g: Graph, first: Value, second: Value, p: float, compute_mode: str) -> Value:
    if p != 2 or compute_mode == "donot_use_mm_for_euclid_dist":
        return norm(g, g.unsqueeze(first, -2) - g.unsqueeze(second, -3), p, -1, False, like=first.dtype)
    squares = [reduced("Sum", g, each * each, -1, True) for each in (first, second)]
    total = squares[0] + g.swap(squares[1], -1, -2) - g.op("MatMul", first, g.swap(second, -1, -2)) * 2
    return g.op("Sqrt", clamp(g, total, 0, like=first.dtype))


def softmax(kind: str, g: Graph, input: Value, dim: int | None, *_: object, like: np.dtype) -> Value:
    dim = int(input.rank not in (0, 1, 3)) if dim is None else dim
    if g.opset >= 13:
        return g.op(kind, g.cast(input, like), axis=dim)
    return g.swap(g.op(kind, g.swap(g.cast(input, like), dim, -1), axis=-1), dim, -1)


translates("softmax F.softmax")(functools.partial(softmax, "Softmax"))
translates("log_softmax F.log_softmax")(functools.partial(softmax, "LogSoftmax"))


@translates("topk")
def _topk(g: Graph, input: Value, k: Index, dim: int, largest: bool, sorted: bool = True) -> list[Value]:
    shape = [*input.shape[: input.axis(dim)], *g.known([k]), *input.shape[input.axis(dim) + 1 :]]
    return g.many("TopK", 2, input, g.vector([k]), shape=shape, axis=dim, largest=int(largest))


@translates("sort")
def _sort(g: Graph, input: Value, dim: int, descending: bool, stable: object) -> list[Value]:
    return _topk(g, input, g.size(input, dim), dim, descending)


@translates("matmul mm bmm mv")
def _matmul(g: Graph, input: Value, other: Value, *, like: np.dtype) -> Value:
    return g.op("MatMul", g.cast(input, like), g.cast(other, like))


@translates("addmm baddbmm addmv")
def _addmm(g: Graph, input: Value, a: Value, b: Value, *, beta: Operand, alpha: Operand) -> Value:
    product = g.op("MatMul", a, b) if alpha == 1 else g.op("MatMul", a, b) * alpha
    return product if beta == 0 else product + (input if beta == 1 else input * beta)


@translates("F.linear")
def _linear(g: Graph, input: Value, weight: Value, bias: Value | None, *, like: np.dtype) -> Value:
    expect(input.dtype == weight.dtype == like, "it runs under autocast")
    if input.rank == weight.rank == 2 and like.kind == "f":
        return g.op("Gemm", input, weight, bias, transB=1)
    product = g.op("MatMul", input, g.swap(weight, 0, -1))
    return product if bias is None else product + bias


@translates("einsum")
def _einsum(g: Graph, equation: object, *operands: object, like: np.dtype) -> Value:
    expect(isinstance(equation, str), "it has lists of subscripts in the place of an equation")
    values, equation = [g.cast(x, like) for x in listed(operands)], str(equation).replace(" ", "")
    given, has_output, output = equation.partition("->")
    sizes: dict[str, Size] = {}
    spread = 0  # the dimensions that an ellipsis stands for
    for letters, value in zip(given.split(","), values):
        before, _, after = letters.partition("...")
        spread = max(spread, value.rank - len(before + after))
        for letter, size in (*zip(before, value.shape), *zip(after[::-1], value.shape[::-1])):
            sizes[letter] = size if sizes.get(letter, 1) == 1 or (isinstance(size, int) and size > 1) else sizes[letter]
    if not has_output:
        output = "..." * ("..." in given) + "".join(sorted(letter for letter in sizes if given.count(letter) == 1))
    shape = [sizes.get(letter) for letter in output.replace("...", "." * spread)]
    return g.op("Einsum", *values, shape=shape, equation=f"{given}->{output}")


TRANSLATIONS.update(
    {
        "all": lambda g, input, dim, keepdim: ~_any(g, ~g.cast(input, BOOL), dim, keepdim),
        "count_nonzero": lambda g, input, dim: reduced("Sum", g, g.cast(g.cast(input, BOOL), INT64), dim),
        "std": lambda g, *args, correction: g.op("Sqrt", _variance(g, *args, correction=correction)),
        "cumsum": lambda g, input, dim, *, dtype, like: g.op("CumSum", g.cast(input, like), g.cast(dim, INT64)),
        "argsort": lambda g, *args: _sort(g, *args)[1],
        "dist": lambda g, a, b, p, *, like: norm(g, a - b, p, None, False, like=like),
        "F.pairwise_distance": lambda g, a, b, p, eps, keepdim, *, like: norm(
            g, a - b + eps, p, -1, keepdim, like=like
        ),
        "dot": lambda g, input, tensor, other: g.op("MatMul", input, other if tensor is None else tensor),
        "outer": lambda g, input, other, *, like: g.unsqueeze(g.cast(input, like), 1) * other,
    }
)
