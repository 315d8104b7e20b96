"""Ops that make tensors, convert them, or move their elements."""

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from .._backend import flow
from ._graph import END, INT64, Graph, Index, Operand, Value, expect
from ._table import TRANSLATIONS, listed, repeated, translates


@translates(
    "clone detach contiguous to type_as cpu cuda float double half long int short char byte bool positive data "
    "requires_grad_ as_subclass _make_subclass"
)
def _converted(g: Graph, input: Value, *_: object, like: np.dtype, **__: object) -> Value:
    return g.cast(input, like)


@translates("tensor as_tensor asarray scalar_tensor")
def _from_data(g: Graph, data: Operand | Sequence[Operand], *_: object, like: np.dtype, **__: object) -> Value:
    if isinstance(data, (list, tuple)):
        return _stack(g, [_from_data(g, item, like=like) for item in data], 0, like=like)
    return g.op("Identity", g.cast(data, like))  # type: ignore[arg-type]


@translates("full")
def _full(g: Graph, size: Sequence[Index], fill_value: Operand, *, like: np.dtype, **_: object) -> Value:
    return g.expand(g.cast(fill_value, like), list(size))


@translates("full_like fill fill_")
def _full_like(g: Graph, input: Value, fill_value: Operand, *, like: np.dtype, **_: object) -> Value:
    return _full(g, g.sizes(input), fill_value, like=like)


def _add_constructors(name: str, value: int) -> None:
    def made(g: Graph, *sizes: object, like: np.dtype, size: object = None, **_: object) -> Value:
        return _full(g, listed(sizes, size), value, like=like)

    TRANSLATIONS[name] = made
    TRANSLATIONS[f"new_{name}"] = lambda g, _, *sizes, like, **options: made(g, *sizes, like=like, **options)
    TRANSLATIONS[f"{name}_like"] = lambda g, input, *, like, **_: _full_like(g, input, value, like=like)


for _name, _value in dict(zeros=0, ones=1, empty=0).items():
    _add_constructors(_name, _value)


@translates("arange")
def _arange(
    g: Graph, start: Operand | None, end: Operand | None, step: Operand, *, like: np.dtype, **_: object
) -> Value:
    first, last = (0, start) if end is None else (0 if start is None else start, end)
    assert last is not None
    if (
        isinstance(last, Value)
        and last.equals is not None
        and type(first) is type(step) is int
        and (first, step) == (0, 1)
    ):
        return g.cast(g.range(last), like)
    is_whole = all(x.dtype.kind != "f" if isinstance(x, Value) else isinstance(x, int) for x in (first, last, step))
    limits = [g.cast(x, INT64 if is_whole else np.dtype(float)) for x in (first, last, step)]
    return g.cast(g.op("Range", *limits), like)


@translates("eye")
def _eye(g: Graph, n: Index, m: Index | None, **_: object) -> Value:
    return g.op("Equal", g.unsqueeze(g.range(n), 1), g.range(n if m is None else m))


@translates("reshape view")
def _reshape(
    g: Graph, input: Value, *sizes: object, shape: object = None, size: object = None, dtype: object = None
) -> Value:
    expect(dtype is None and not any(isinstance(x, flow.dtype) for x in sizes), "it views bytes as another dtype")
    return g.reshape(input, listed(sizes, size if shape is None else shape))


@translates("flatten ravel")
def flatten(g: Graph, input: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    sizes, start, end = g.sizes(input), input.axis(start_dim), input.axis(end_dim) + 1
    return g.reshape(input, [*sizes[:start], g.product(sizes[start:end]), *sizes[end:]])


@translates("unflatten")
def unflatten(g: Graph, input: Value, dim: int, parts: Sequence[Index]) -> Value:
    sizes, dim = g.sizes(input), input.axis(dim)
    return g.reshape(input, [*sizes[:dim], *parts, *sizes[dim + 1 :]])


@translates("squeeze")
def _squeeze(g: Graph, input: Value, dim: object, *more: int) -> Value:
    dims = range(input.rank) if dim is None or not input.rank else [input.axis(int(x)) for x in listed([dim, *more])]
    return g.squeeze(input, *(dim for dim in dims if g.is_one(input, dim)))


@translates("permute")
def _permute(g: Graph, input: Value, *order: object, dims: object = None) -> Value:
    return g.permute(input, [input.axis(int(dim)) for dim in listed(order, dims)])


@translates("movedim")
def movedim(g: Graph, input: Value, source: object, destination: object) -> Value:
    sources, targets = ([input.axis(int(dim)) for dim in listed([dims])] for dims in (source, destination))
    order = [dim for dim in range(input.rank) if dim not in sources]
    for target, dim in sorted(zip(targets, sources)):
        order.insert(target, dim)
    return g.permute(input, order)


@translates("expand broadcast_to")
def _expand(g: Graph, input: Value, *sizes: object, size: object = None, implicit: bool = False) -> Value:
    wanted = listed(sizes, size)
    return g.expand(
        input, [g.size(input, i) if type(x) is int and x == -1 else x for i, x in enumerate(wanted, -len(wanted))]
    )


@translates("broadcast_tensors")
def broadcast(g: Graph, *tensors: Value) -> list[Value]:
    zeros = [g.expand(g.constant(False), g.sizes(tensor)) for tensor in tensors]
    sizes = g.sizes(functools.reduce(operator.or_, zeros))
    return [g.expand(tensor, sizes) for tensor in tensors]


@translates("meshgrid")
def _meshgrid(g: Graph, *tensors: Value, indexing: str | None) -> list[Value]:
    vectors: list[Value] = listed(tensors)  # type: ignore[assignment]
    places = [1, 0, *range(2, len(vectors))] if indexing == "xy" and len(vectors) > 1 else range(len(vectors))
    lines = [g.reshape(x, [-1 if i == place else 1 for i in range(len(vectors))]) for x, place in zip(vectors, places)]
    return broadcast(g, *lines)


@translates("repeat tile")
def _repeat(g: Graph, input: Value, *counts: object, repeats: object = None, dims: object = None) -> Value:
    times = listed(counts, dims if repeats is None else repeats)
    times = [1] * (input.rank - len(times)) + times
    input = g.unsqueeze(input, *range(len(times) - input.rank))
    return g.op("Tile", input, g.vector(times), shape=g.known([g.product(pair) for pair in zip(g.sizes(input), times)]))


@translates("repeat_interleave")
def repeat_interleave(
    g: Graph, input: Value, repeats: Index | None, dim: int | None, output_size: object = None
) -> Value:
    expect(repeats is not None and not getattr(repeats, "rank", 0), "it has a count for each element")
    input, dim = (flatten(g, input), 0) if dim is None else (input, input.axis(dim))
    sizes: list[Index] = g.sizes(input)
    sizes.insert(dim + 1, repeats)  # type: ignore[arg-type]
    return flatten(g, g.expand(g.unsqueeze(input, dim + 1), sizes), dim, dim + 1)


@translates("cat")
def cat(g: Graph, tensors: Sequence[Value], dim: int, *, like: np.dtype) -> Value:
    parts = [g.cast(tensor, like) for tensor in tensors if tensor.shape != [0]] or [g.cast(tensors[0], like)]
    joined = g.op("Concat", *parts, axis=dim)
    for i in set(range(joined.rank)) - {joined.axis(dim)}:
        joined.shape[i] = min((part.shape[i] for part in parts), key=lambda size: not isinstance(size, int))
    return joined


@translates("stack")
def _stack(g: Graph, tensors: Sequence[Value], dim: int, *, like: np.dtype) -> Value:
    return cat(g, [g.unsqueeze(tensor, dim) for tensor in tensors], dim, like=like)


@translates("narrow")
def narrow(g: Graph, input: Value, dim: int, start: Index, length: Index) -> Value:
    if not isinstance(start, Value) and start < 0:
        start = g.size(input, dim) + start
    part = g.slice(input, dim, start, start + length)
    if (known := g.known([length])[0]) is not None:
        part.shape[dim] = known
    return part


@translates("split split_with_sizes unsafe_split")
def _split(
    g: Graph, input: Value, sizes: Index | Sequence[Index] | None, dim: int, split_size: Index | None = None
) -> list[Value]:
    sizes = split_size if sizes is None else sizes
    if isinstance(sizes, (int, Value)):
        size = input.shape[dim]
        expect(isinstance(size, int) and isinstance(sizes, int), "the number of its results depends on a dynamic size")
        return [g.slice(input, dim, start, start + int(sizes)) for start in range(0, max(int(size), 1), sizes)]
    assert sizes is not None
    return [narrow(g, input, dim, *part) for part in zip(itertools.accumulate(sizes, initial=0), sizes)]


@translates("chunk unsafe_chunk")
def chunk(g: Graph, input: Value, chunks: int, dim: int) -> list[Value]:
    size = g.size(input, dim)
    if isinstance(size, int):
        return _split(g, input, -(-size // chunks), dim)
    step = (size + (chunks - 1)) / chunks
    g.require(step * (chunks - 1) < size, f"chunk() gives {chunks} parts")
    return [g.slice(input, dim, step * i, step * (i + 1)) for i in range(chunks)]


@translates("unbind")
def _unbind(g: Graph, input: Value, dim: int) -> list[Value]:
    expect(isinstance(input.shape[dim], int), "the number of its results depends on a dynamic size")
    return [g.op("Gather", input, g.constant(i, INT64), axis=dim) for i in range(int(input.shape[dim]))]


@translates("flip")
def _flip(g: Graph, input: Value, *along: object, dims: object = None) -> Value:
    for dim in listed(along, dims):
        shape, input = input.shape, g.slice(input, int(dim), -1, -END, -1)
        input.shape = list(shape)
    return input


@translates("roll")
def _roll(g: Graph, input: Value, shifts: object, dims: object) -> Value:
    if dims is None or not listed([dims]):
        return g.reshape(_roll(g, flatten(g, input), shifts, 0), g.sizes(input))
    for shift, dim in zip(listed([shifts]), map(int, listed([dims]))):
        size = g.size(input, dim)
        places = g.op("Mod", g.range(size) - shift, g.cast(size, INT64))
        input = g.op("Gather", input, places, axis=dim)
    return input


def triangle(g: Graph, rows: Index, columns: Index, diagonal: Index, is_upper: bool) -> Value:
    above = g.range(columns) - g.unsqueeze(g.range(rows), 1)
    return ~(above < diagonal) if is_upper else ~(above > diagonal)


def _triangular(g: Graph, input: Value, diagonal: Index, is_upper: bool) -> Value:
    return g.where(triangle(g, g.size(input, -2), g.size(input, -1), diagonal, is_upper), input, 0, input.dtype)


@translates("F.pad")
def pad(g: Graph, input: Value, widths: Sequence[Index], mode: str, value: Operand | None) -> Value:
    pairs = [(0, 0)] * (input.rank - len(widths) // 2) + list(zip(widths[::2], widths[1::2]))[::-1]
    if all(type(width) is int and not width for width in widths):
        return input
    shape = [
        size
        if type(a) is type(b) is int and a + b == 0
        else None
        if Value in map(type, (a, b)) or isinstance(size, str)
        else size + a + b
        for size, (a, b) in zip(input.shape, pairs)
    ]
    expect(mode != "circular" or g.opset >= 19, "circular padding needs opset 19")
    fill = g.cast(0 if value is None else value, input.dtype) if mode == "constant" else None
    edges = g.vector([pair[side] for side in (0, 1) for pair in pairs])
    return g.op("Pad", input, edges, fill, shape=shape, mode={"replicate": "edge", "circular": "wrap"}.get(mode, mode))  # type: ignore[arg-type]


@translates("pixel_unshuffle")
def _pixel_unshuffle(g: Graph, input: Value, factor: int) -> Value:
    blocks = unflatten(g, unflatten(g, input, -1, [-1, factor]), -3, [-1, factor])
    return flatten(g, movedim(g, blocks, [-3, -1], [-4, -3]), -5, -3)


@translates("F.unfold")
def _patches(g: Graph, input: Value, *settings: int | Sequence[int]) -> Value:
    kernel, dilation, padding, stride = (repeated(setting, 2) for setting in settings)
    input = pad(g, input, [padding[1]] * 2 + [padding[0]] * 2, "constant", 0)
    for dim, size, gap, step in zip((-2, -1), kernel, dilation, stride):
        input = _windows(g, input, dim, size, step, gap)
    return flatten(g, flatten(g, movedim(g, input, [-3, -1], [-4, -3]), -2, -1), -4, -2)


def _windows(g: Graph, input: Value, dim: int, size: int, step: int, gap: int = 1) -> Value:
    room = g.size(input, dim) - gap * (size - 1) - 1
    count = (room / step if isinstance(room, Value) else room // step) + 1
    return g.op("Gather", input, g.unsqueeze(g.range(count), 1) * step + g.range(size) * gap, axis=dim)


TRANSLATIONS.update(
    {
        "new_tensor": lambda g, _, data, *, like, **__: _from_data(g, data, like=like),
        "new_full": lambda g, _, size, value, *, like, **__: _full(g, size, value, like=like),
        "zero_": lambda g, input, *, like: _full_like(g, input, 0, like=like),
        "copy_": lambda g, input, source, _, *, like: _full_like(g, input, source, like=like),
        "view_as": lambda g, input, other: g.reshape(input, g.sizes(other)),
        "reshape_as": lambda g, input, other: g.reshape(input, g.sizes(other)),
        "expand_as": lambda g, input, other: g.expand(input, g.sizes(other)),
        "unsqueeze": lambda g, input, dim: g.unsqueeze(input, dim),
        "transpose": Graph.swap,
        "swapaxes": Graph.swap,
        "t": lambda g, input: g.swap(input, 0, -1),
        "T": lambda g, input: g.permute(input, range(input.rank)[::-1]),
        "mT": lambda g, input: g.swap(input, -1, -2),
        "tril": lambda g, input, diagonal: _triangular(g, input, diagonal, False),
        "triu": lambda g, input, diagonal: _triangular(g, input, diagonal, True),
        "constant_pad_nd": lambda g, input, widths, value: pad(g, input, widths, "constant", value),
        "pixel_shuffle": lambda g, input, factor: g.op("DepthToSpace", input, blocksize=factor, mode="CRD"),
        "channel_shuffle": lambda g, x, groups: flatten(g, g.swap(unflatten(g, x, 1, [groups, -1]), 1, 2), 1, 2),
        "unfold": lambda g, x, dim, size, step: movedim(g, _windows(g, x, dim, size, step), x.axis(dim) + 1, -1),
    }
)
