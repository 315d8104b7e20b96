"""Subscripts, lookups and scatters."""

import numpy as np

from ._graph import BOOL, END, INT64, Graph, Index, Operand, Value, expect
from ._shapes import broadcast, flatten, movedim
from ._table import TRANSLATIONS, translates


@translates("nonzero argwhere")
def _nonzero(g: Graph, input: Value, as_tuple: bool = False) -> Value | list[Value]:
    expect(input.rank, "its input has no dimensions")
    places = g.op("NonZero", g.cast(input, BOOL), shape=[input.rank, None])
    return [select(g, places, 0, dim) for dim in range(input.rank)] if as_tuple else g.swap(places, 0, 1)


@translates("select")
def select(g: Graph, input: Value, dim: int, index: Index) -> Value:
    return g.op("Gather", input, g.cast(index, INT64), axis=dim)


def _parts(g: Graph, index: object, rank: int) -> list[object]:
    """One for each dimension, or None. A mask becomes the places that it holds."""
    parts: list[object] = []
    for part in index if isinstance(index, tuple) else (index,):
        if isinstance(part, (list, tuple, range, np.ndarray)):
            is_flat = isinstance(index, tuple) or not any(isinstance(x, (list, tuple, slice)) for x in part)
            expect(is_flat, "its subscript is a list of subscripts. Give a tuple")
            is_traced = any(isinstance(item, Value) for item in part)
            part = g.vector(part) if is_traced else g.constant(part, None if len(part) else INT64)  # type: ignore[arg-type]
        expect(not isinstance(part, bool), "its subscript is a bool")
        is_mask = isinstance(part, Value) and part.dtype in (BOOL, np.uint8)
        parts += _nonzero(g, part, as_tuple=True) if is_mask else [part]  # type: ignore[arg-type]
    missing = rank - sum(part is not None and part is not ... for part in parts)
    return [each for part in parts for each in ([slice(None)] * missing if part is ... else [part])]


@translates("__getitem__")
def _read(g: Graph, input: Value, index: object) -> Value:
    dim, picks = 0, dict[int, Value]()
    for part in _parts(g, index, input.rank):
        if part is None:
            input = g.unsqueeze(input, dim)
        elif isinstance(part, slice):
            if any(limit is not None for limit in (part.start, part.stop, part.step)):
                limits = [
                    default if x is None else x for x, default in ((part.start, 0), (part.stop, END), (part.step, 1))
                ]
                input = g.slice(input, dim, *limits)
        elif isinstance(part, Value) and part.rank:
            picks[dim] = g.cast(part, INT64)
        else:
            input, dim = select(g, input, dim, part), dim - 1  # type: ignore[arg-type]
        dim += 1
    dims = list(picks)
    if len(dims) < 2:
        return select(g, input, dims[0], picks[dims[0]]) if dims else input
    places = [g.unsqueeze(each, -1) for each in broadcast(g, *picks.values())]
    front = movedim(g, input, dims, list(range(len(dims))))
    shape = [*places[0].shape[:-1], *front.shape[len(dims) :]]
    picked = g.op("GatherND", front, g.op("Concat", *places, axis=-1), shape=shape)
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    own = list(range(places[0].rank - 1))
    return movedim(g, picked, own, [first + dim for dim in own])


def positions(g: Graph, input: Value) -> Value:
    """The place of each element in the flattened tensor."""
    sizes = g.sizes(input)
    return g.reshape(g.range(g.product(sizes)), sizes)


def written(g: Graph, input: Value, places: Value, values: Operand, **settings: object) -> Value:
    """`input`, with `values` at those of its positions."""
    values = g.cast(values, input.dtype)
    values = g.expand(g.squeeze(values, *range(values.rank - places.rank)), g.sizes(places))
    flat = [flatten(g, each) for each in (input, places, values)]
    return g.reshape(g.op("ScatterElements", *flat, shape=None, **settings), g.sizes(input))


@translates("__setitem__")
def _write(g: Graph, input: Value, index: object, values: Operand) -> Value:
    if isinstance(index, Value) and index.dtype == BOOL and not getattr(values, "rank", 0):
        return g.where(g.unsqueeze(index, *range(index.rank, input.rank)), values, input, input.dtype)
    return written(g, input, _read(g, positions(g, input), index), values)


def _reduction(g: Graph, name: str | None) -> dict[str, object]:
    expect(name is None or g.opset >= 16, "a scatter that sums needs opset 16")
    return {} if name is None else {"reduction": {"multiply": "mul"}.get(name, name)}


@translates("index_put index_put_")
def _index_put(g: Graph, input: Value, indices: list[Value], values: Value, accumulate: bool) -> Value:
    places = _read(g, positions(g, input), tuple(indices))
    return written(g, input, places, values, **_reduction(g, "add" if accumulate else None))


@translates("index_add index_add_")
def _index_add(g: Graph, input: Value, dim: int, index: Value, source: Value, *, alpha: float) -> Value:
    places = select(g, positions(g, input), dim, flatten(g, index))
    return written(g, input, places, source if alpha == 1 else source * alpha, **_reduction(g, "add"))


@translates("scatter")
def _scatter(
    g: Graph, input: Value, dim: int, index: Value, src: Operand | None, value: Operand | None = None,
    reduce: str | None = None,
) -> Value:  # fmt: skip
    source = g.cast(value if src is None else src, input.dtype)  # type: ignore[arg-type]
    for axis in range(source.rank):
        if source.shape[axis] != index.shape[axis]:
            source = g.slice(source, axis, 0, g.size(index, axis))
    source = g.expand(source, g.sizes(index))
    return g.op("ScatterElements", input, index, source, shape=None, axis=dim, **_reduction(g, reduce))


@translates("F.embedding")
def _embedding(g: Graph, input: Value, weight: Value, padding_idx: object, max_norm: object, *_: object) -> Value:
    expect(max_norm is None, "max_norm changes the table")
    return select(g, weight, 0, input)


@translates("F.one_hot")
def _one_hot(g: Graph, input: Value, num_classes: Index) -> Value:
    if type(num_classes) is int and num_classes < 0:
        num_classes = g.along("ReduceMax", flatten(g, input), [0], keepdims=0) + 1
    return g.op("Equal", g.unsqueeze(input, -1), g.range(num_classes))


TRANSLATIONS.update(
    {
        "embedding": lambda g, weight, indices, *_: select(g, weight, 0, indices),
        "index_select": lambda g, input, dim, index: select(g, input, dim, flatten(g, index)),
        "take": lambda g, input, index: select(g, flatten(g, input), 0, index),
        "gather": lambda g, input, dim, index, sparse_grad: g.op("GatherElements", input, index, axis=dim),
        "scatter_add": lambda g, input, dim, index, src: _scatter(g, input, dim, index, src, reduce="add"),
        "masked_select": lambda g, input, mask: _read(g, *broadcast(g, input, mask)),
    }
)
