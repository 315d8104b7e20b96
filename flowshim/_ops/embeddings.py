"""Looking up rows of a table."""

from .._backend import engine
from .._core import dtypes
from .._core.arguments import Shape, tensor_argument
from .._core.autograd.derivatives import derived
from .._core.declare import FUNCTIONAL, op, ops
from .._core.errors import require
from .._core.grad_mode import no_grad
from .._core.pending import Rule
from .._core.primitives import bare, constant, counting, needs_grad, with_gradient
from .._core.tensor import Tensor
from .._native import accelerated
from .checks import inside
from .common import value_range
from .indexing import checked_index, sum_rows, take_rows
from .sparse import SparseTensor


@op(module=FUNCTIONAL, saves=())
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    require(tensor.dtype is dtypes.int64, "one_hot is only applicable to index tensor of type LongTensor.")
    if num_classes > 0 and tensor.is_cuda:
        inside(tensor, Rule(0, num_classes - 1, f"one_hot: class {{}} is not among {num_classes}"), RuntimeError)
        return (tensor.unsqueeze(-1) == counting(num_classes, tensor)).long()
    low, high = value_range(tensor) or (0, -1)
    require(low >= 0, "Class values must be non-negative.")
    num_classes = high + 1 if num_classes == -1 else int(num_classes)
    require(num_classes > 0, "Can not infer total number of classes from empty tensor.")
    require(high < num_classes, "Class values must be smaller than num_classes.")
    return (tensor.unsqueeze(-1) == counting(num_classes, tensor)).long()


@op(view=True)
def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    with no_grad():
        ids = checked_index(indices.reshape(indices.numel()), input.shape[0], wraps=True).unique()
        return input.index_copy_(0, ids, take_rows(input, ids).renorm(norm_type, 0, max_norm))


def _has_sparse_gradient(weight: Tensor, sparse: bool) -> bool:
    return bool(sparse and needs_grad(weight) and weight.is_leaf and weight.is_local and not engine.is_tracing())


def _sparse_bag_gradient(gradient: Tensor, ids: Tensor, bags: Tensor, shape: Shape, averages: bool) -> Tensor:
    if averages:
        sizes = sum_rows(constant(1, gradient, [bags.numel(), 1], dtypes.float32), bags, 0, gradient.shape[0])
        gradient = (gradient / sizes.clamp(min=1)).to(gradient.dtype)
    return _sparse_gradient(take_rows(gradient, bags), ids, shape, None)


def _sparse_gradient(gradient: Tensor, ids: Tensor, shape: Shape, padding_idx: int | None) -> Tensor:
    if padding_idx is not None:
        ids, gradient = ids[ids != padding_idx], gradient[ids != padding_idx]
    return SparseTensor(ids.unsqueeze(0), gradient, shape)


@op(module=FUNCTIONAL, saves=("input",))
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    require(len(tensor_argument(weight, "embedding").shape) == 2, "'weight' must be 2-D")
    count, width = weight.shape
    if padding_idx is not None:
        require(-count <= padding_idx < count, "Padding_idx must be within num_embeddings", AssertionError)
        padding_idx %= count
    if input.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(
            f"Expected tensor for argument #1 'indices' to have scalar type Long or Int; but got {input.type()}"
        )
    ids = checked_index(input.reshape(input.numel()), count)
    if max_norm is not None:
        embedding_renorm_(weight, ids, max_norm, norm_type)
    if _has_sparse_gradient(weight, sparse):
        require(not scale_grad_by_freq, "embedding_backward: scale_grad_by_freq not supported with sparse gradients")
        rule = (weight, _sparse_gradient, ids, weight.shape, padding_idx)
        return derived("embedding", take_rows(bare(weight), ids), rule).reshape(*input.shape, width)
    rows = take_rows(weight, ids)
    if rows.requires_grad and padding_idx is not None:
        rows = ops.where((ids == padding_idx).unsqueeze(1), bare(rows), rows)
    if rows.requires_grad and scale_grad_by_freq:
        uses = take_rows(sum_rows(constant(1, rows, [ids.numel(), 1]), ids, 0, count), ids)
        rows = with_gradient("embedding", bare(rows).clone(), [rows], lambda gradient, n: gradient / n, [uses])
    return rows.reshape(*input.shape, width)


@op("embedding", view=True)
def torch_embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    return embedding(indices, weight, None if padding_idx < 0 else padding_idx, None, 2.0, scale_grad_by_freq, sparse)


@accelerated
def _bags(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each id that is in one, and the number of bags."""
    if len(input.shape) == 2:
        require(offsets is None, "if input is 2D, then offsets has to be None", ValueError)
        return counting(input.shape[0], input).repeat_interleave(input.shape[1]), input.shape[0]
    require(
        len(input.shape) == 1,
        f"input has to be 1D or 2D Tensor, but got Tensor of dimension {len(input.shape)}",
        ValueError,
    )
    if offsets is None or len(offsets.shape) != 1:
        raise ValueError("offsets has to be a 1D Tensor")
    starts = offsets.tolist()
    require(not starts or starts[0] == 0, f"offsets[0] has to be 0, but got {starts[:1]}")
    require(
        starts == sorted(starts) and max(starts, default=0) <= input.numel(),
        "offsets must rise, and stay within the input's length",
    )
    require(starts or not include_last_offset, "include_last_offset: number of offset should be at least 1")
    used = starts[-1] if include_last_offset else input.numel() if starts else 0
    return ops.searchsorted(offsets, counting(used, input), right=True) - 1, len(starts) - include_last_offset


@op(module=FUNCTIONAL, saves=("input", "weight", "offsets", "per_sample_weights"))
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    require(mode in ("sum", "mean", "max"), "mode has to be one of sum, mean or max", ValueError)
    bags, count = _bags(input, offsets, include_last_offset)
    ids = checked_index(input.reshape(input.numel())[: bags.numel()], weight.shape[0], error=RuntimeError)
    is_plain = max_norm is None and not scale_grad_by_freq and per_sample_weights is None and padding_idx is None
    if is_plain and mode != "max" and _has_sparse_gradient(weight, sparse):  # a kernel can answer for the values
        value = embedding_bag(input, bare(weight), offsets, mode=mode, include_last_offset=include_last_offset)
        return derived("embedding_bag", value, (weight, _sparse_bag_gradient, ids, bags, weight.shape, mode == "mean"))
    rows = embedding(ids, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        require(
            mode == "sum", "embedding_bag: per_sample_weights is only supported for mode='sum'", NotImplementedError
        )
        require(
            per_sample_weights.shape == input.shape,
            "embedding_bag: per_sample_weights must have the shape of the input",
            ValueError,
        )
        rows = rows * per_sample_weights.reshape(input.numel(), 1)[: bags.numel()]
    if padding_idx is not None:
        real = ids != padding_idx % weight.shape[0]
        rows, bags = rows[real], bags[real]
    sizes = sum_rows(constant(1, rows, [bags.numel(), 1], dtypes.float32), bags, 0, count)
    if mode != "max" or not rows.numel():
        totals = sum_rows(rows, bags, 0, count)
        return totals if mode != "mean" else (totals / sizes.clamp(min=1)).to(weight.dtype)
    lengths = sizes.long()
    places = (lengths.cumsum(0) - lengths) + ops.minimum(counting(int(lengths.max()), ids), lengths - 1)
    return rows[places.clamp(0, rows.shape[0] - 1)].max(1).values.masked_fill(lengths == 0, 0)
