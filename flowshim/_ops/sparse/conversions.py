"""From one layout to another, and copies."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._core import dtypes
from ..._core.arguments import sizes
from ..._core.declare import ops
from ..._core.errors import require
from ..._core.tensor import Tensor
from ..conversions import LAYOUTS
from ..conversions import layout as Layout
from ..indexing import true_positions
from .base import Sparse, handles, sparse_op
from .compressed import BSC, BSR, CSC, CSR, CompressedTensor, compress
from .coo import SparseTensor, rows_at, unflattened, without_entries

COO, STRIDED = LAYOUTS["sparse_coo"], LAYOUTS["strided"]


def _nonzero_entries(dense: Tensor, sparse_dim: int) -> SparseTensor:
    rank = len(dense.shape)
    require(0 <= sparse_dim <= rank, f"sparse_dim must be in [0, {rank}], but {sparse_dim} is given")
    rows = dense.reshape(math.prod(dense.shape[:sparse_dim]), *dense.shape[sparse_dim:])
    positions = true_positions((rows != 0).reshape(rows.shape[0], math.prod(rows.shape[1:])).any(1))
    return SparseTensor(unflattened(positions, dense.shape[:sparse_dim]), rows_at(rows, positions), dense.shape, True)


@sparse_op(function=False, method=True)
def to_sparse(
    input: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: Layout | None = None,
    blocksize: Sequence[int] | None = None,
    dense_dim: int | None = None,
) -> Tensor:
    layout, block = layout or COO, blocksize and tuple(sizes(blocksize))
    require(layout is not STRIDED, "to_sparse: conversion to torch.strided is not supported")
    if not isinstance(input, Sparse):
        input = _nonzero_entries(input, len(input.shape) - (dense_dim or 0) if sparse_dim is None else sparse_dim)
    elif isinstance(input, CompressedTensor):
        if layout is input.layout and block in (None, input._block()):
            return input
        if layout is COO:
            return input._as_coo()._coalesced_(input.layout is CSR)
        block = block or (input._block() if layout in (BSR, BSC) else None)
        return compress(input._as_coo(), layout, block, input._starts.dtype)
    return input if layout is COO else compress(input._as_coo(), layout, block)


@sparse_op(function=False, method=True)
def to_sparse_coo(input: Tensor) -> Tensor:
    return to_sparse(input)


def _declare_conversions(plain: Layout, blocked: Layout) -> None:
    @sparse_op(f"to_{plain._name}", function=False, method=True)
    def to_plain(input: Tensor, dense_dim: int | None = None) -> Tensor:
        return to_sparse(input, layout=plain, dense_dim=dense_dim)

    @sparse_op(f"to_{blocked._name}", function=False, method=True)
    def to_blocked(input: Tensor, blocksize: int | Sequence[int], dense_dim: int | None = None) -> Tensor:
        block = (blocksize, blocksize) if isinstance(blocksize, int) else blocksize
        return to_sparse(input, layout=blocked, blocksize=block, dense_dim=dense_dim)


_declare_conversions(CSR, BSR)
_declare_conversions(CSC, BSC)


def values_at(source: Tensor, places: SparseTensor) -> Tensor:
    """What a tensor holds at the other's entries. A dense one may need broadcasting."""
    count = places.sparse_dim()
    if isinstance(source, Sparse):
        held = source._as_coo().coalesce()
        if held.sparse_dim() != count:
            return values_at(held.to_dense(), places)
        keys, wanted = held._flat_positions(), places._flat_positions()
        found = ops.searchsorted(keys.contiguous(), wanted.contiguous())
        is_held = rows_at(ops.cat([keys, keys.new_full([1], -1)]), found) == wanted
        padded = ops.cat([held._entries, held._entries.new_zeros(1, *held._entries.shape[1:])])
        return rows_at(padded, ops.where(is_held, found, held._nnz()))
    shape = [*[1] * (len(places.shape) - len(source.shape)), *source.shape]
    positions = places._coordinates.new_zeros(places._nnz())
    for size, row in zip(shape, places._coordinates):
        positions = positions if size == 1 else positions * size + row
    return rows_at(source.reshape(math.prod(shape[:count]), *shape[count:]), positions)


@sparse_op(function=False, method=True)
def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    if not isinstance(mask, Sparse) or mask.shape != input.shape:
        raise RuntimeError("sparse_mask(): the mask must be sparse, and of the same size")
    return mask._with(values_at(input, mask._as_coo()).reshape(mask._entries.shape))


Tensor.to_dense = lambda self, dtype=None, masked_grad=None: self
Tensor.sparse_dim = lambda self: 0
Tensor.dense_dim = lambda self: len(self.shape)


def _declare_only_for_coo(name: str) -> None:
    def fail(self: Tensor, *_: object) -> None:
        raise RuntimeError(f"{name} expected sparse coordinate tensor layout but got {self.layout}")

    fail.__name__ = name
    setattr(Tensor, name, fail)


for _name in "coalesce is_coalesced indices values sparse_resize_ sparse_resize_and_clear_".split():
    _declare_only_for_coo(_name)


def _converting(name: str) -> Callable[..., Tensor]:
    def convert(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(input, Sparse):  # it is to become like a sparse one
            other = (*args, *kwargs.values())[0]
            return input.to(other.device, other.dtype)
        plain = [x._entries if isinstance(x, Sparse) else x for x in args]
        values = getattr(input._entries, name)(*plain, **kwargs)
        if values.dtype is not input.dtype and input.is_sparse and not values.dtype.is_floating_point:
            input = input.coalesce()  # rounding does not commute with the sum of duplicates
            values = input._entries.to(values)
        return input if values is input._entries else input._with(values)

    return convert


for _name in "to type_as detach cpu cuda float double half bfloat16 long int short char byte bool".split():
    handles(_name)(_converting(_name))


@handles("clone")
def _clone(input: Sparse, *, memory_format: object = None) -> Sparse:
    result = input._with(input._entries.clone())
    for name, value in vars(result).items():  # the program can write to the indices too
        if isinstance(value, Tensor) and name != "_entries":
            result.__dict__[name] = value.clone()
    return result


@handles("zeros_like empty_like")
def _zeros_like(
    input: Sparse, *, layout: Layout | None = None, requires_grad: bool = False, **options: object
) -> Tensor:
    like = ops.empty(0, dtype=options.get("dtype") or input.dtype, device=options.get("device") or input.device)
    empty = without_entries(input.shape, like, len(input.shape) - input.dense_dim())
    if layout is STRIDED:
        return empty.to_dense().requires_grad_(requires_grad)
    result = input._in_own_layout(empty) if layout in (None, input.layout) else to_sparse(empty, layout=layout)
    return result.requires_grad_(requires_grad)


@handles("zero_")
def _zero(input: Sparse) -> Tensor:
    return input._become(_zeros_like(input))


@handles("copy_")
def _copy(target: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    if not isinstance(target, Sparse):
        return target.copy_(src.to_dense())
    return target._become(src.to(target.device, target.dtype).clone())


@handles("resize_as_")
def _resize_as(input: SparseTensor, other: Sparse) -> Tensor:
    return input.sparse_resize_(other.shape, other.sparse_dim(), other.dense_dim())


def _declare_factory(name: str) -> None:
    handles(name)(lambda input, *args, **options: getattr(input._entries, name)(*args, **options))


for (
    _name
) in "new_tensor new_ones new_full new_zeros new_empty get_device is_complex is_floating_point is_signed".split():
    _declare_factory(_name)
handles("numel")(Sparse.numel)
handles("is_same_size")(lambda input, other: input.shape == other.shape)
handles("contiguous positive resolve_conj resolve_neg")(lambda input, **_: input)
handles("is_conj is_neg is_inference")(lambda input: False)
handles("item")(lambda input: input.to_dense().item())
handles("is_nonzero")(lambda input: bool(input.to_dense()))
handles("result_type")(dtypes.result_type)


@handles("numpy")
def _numpy(input: Sparse, **_: object) -> None:
    raise TypeError(f"can't convert a {input.layout} tensor to numpy. Use Tensor.to_dense() first.")
