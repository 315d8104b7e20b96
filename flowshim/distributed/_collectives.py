"""torch.distributed's collectives and point-to-point calls."""

import enum
import functools
import inspect
import math
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import flowshim as fs
from flowshim._core.arrays import array_beside, to_array
from flowshim._core.errors import refuse
from flowshim._core.tensor import Tensor
from flowshim.distributed import _nccl
from flowshim.distributed._group import GroupMember, ProcessGroup, Work, flush, get_group_rank, opened, post, resolve


class ReduceOp(enum.Enum):
    SUM = 0
    AVG = 1
    PRODUCT = 2
    MIN = 3
    MAX = 4
    BAND = 5
    BOR = 6
    BXOR = 7


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]
_COMBINE: dict[ReduceOp, Any] = dict(
    zip(ReduceOp, (np.add, np.add, np.multiply, np.minimum, np.maximum, np.bitwise_and, np.bitwise_or, np.bitwise_xor))
)
_COMBINE_ON_GPU = {ReduceOp.PRODUCT: "mul", ReduceOp.MIN: "minimum", ReduceOp.MAX: "maximum"}
_WORTH_A_RING = 1024  # elements; fewer travel with the message that checks the ranks are in step


def _collective(body: Callable[..., Any]) -> Callable[..., Any]:
    """Resolves `group`, leaves out ranks that are not in it, and answers `async_op`."""
    signature = inspect.signature(body)

    @functools.wraps(body)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        if arguments.get("group") == GroupMember.NON_GROUP_MEMBER:
            return None
        arguments["group"] = resolve(arguments.get("group"))
        with fs.no_grad():
            result = body(**arguments)
        return Work() if arguments.get("async_op") else result

    return call


def _label(name: str, tensor: Tensor, *details: Any) -> str:
    return f"{name}({', '.join(map(str, (f'{tensor.dtype}{list(tensor.shape)}', *details)))})"


def _values(tensor: Tensor) -> np.ndarray:
    if tensor.is_global:
        refuse("a global tensor in a collective", "change its sbp with to_global, or pass to_local()")
    return np.array(to_array(tensor))


def _fill(tensor: Tensor, values: np.ndarray | Tensor) -> None:
    if (count := math.prod(values.shape)) != tensor.numel():
        raise RuntimeError(f"{count} elements arrived for a tensor of size {list(tensor.shape)}")
    shaped = values.reshape(tuple(tensor.shape))
    tensor.data.copy_(shaped if isinstance(shaped, Tensor) else array_beside(shaped, tensor))


def _root(group: ProcessGroup, among_all: int | None, in_group: int | None) -> int:
    return get_group_rank(group, among_all or 0) if in_group is None else in_group


def _reduced(parts: list[np.ndarray], op: ReduceOp) -> np.ndarray:
    with np.errstate(all="ignore"):
        total = functools.reduce(_COMBINE[op], parts)
        return np.asarray(total / len(parts) if op is ReduceOp.AVG else total)


def _reduced_on_gpu(group: ProcessGroup, label: str, tensor: Tensor, op: ReduceOp) -> Tensor | None:
    """None if it must go through the host."""
    adds = op is ReduceOp.SUM and tensor.dtype is not fs.bool or op is ReduceOp.AVG and tensor.is_floating_point()
    if not (adds or op in _COMBINE_ON_GPU) or not _nccl.takes(group, label, tensor):
        return None
    if not adds:
        return functools.reduce(getattr(fs, _COMBINE_ON_GPU[op]), _nccl.from_each(tensor))
    return _nccl.total(tensor / group.size() if op is ReduceOp.AVG else tensor)  # a sum of halves could overflow


def _only_to(group: ProcessGroup, root: int, item: Any) -> list[Any]:
    return [item if i == root else None for i in range(group.size())]


def _from_root(group: ProcessGroup, label: str, root: int, items: Callable[[], list[Any]]) -> Any:
    return group._exchange(f"{label} from {root}", items() if group.rank() == root else [None] * group.size())[root]


@_collective
def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False) -> None:
    label = _label("all_reduce", tensor, op)
    summing = op in (ReduceOp.SUM, ReduceOp.AVG) and tensor.dtype in (fs.float32, fs.float64) and tensor.is_local
    if tensor.is_sparse:
        if op not in (ReduceOp.SUM, ReduceOp.AVG):
            refuse(f"{op} on a sparse tensor", "they can be summed")
        indices, values = zip(*group._gather(label, (_values(tensor._indices()), _values(tensor._values()))))
        joined = np.concatenate(values) / (group.size() if op is ReduceOp.AVG else 1)
        where = fs.tensor(np.concatenate(indices, 1), device=tensor.device)
        tensor._become(fs.sparse_coo_tensor(where, array_beside(joined, tensor._values()), tensor.shape).coalesce())
    elif (on_gpu := _reduced_on_gpu(group, label, tensor, op)) is not None:
        _fill(tensor, on_gpu)
    elif summing and 1 < group.size() == group._link.size and tensor.numel() >= _WORTH_A_RING:
        group._gather(label, None)
        total = group._link.total(tensor)
        tensor.data.copy_(total / group.size() if op is ReduceOp.AVG else total)
    else:
        _fill(tensor, _reduced(group._gather(label, _values(tensor)), op))


@_collective
def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> None:
    root = _root(group, dst, group_dst)
    label = _label("reduce", tensor, op, root)
    on_gpu = _reduced_on_gpu(group, label, tensor, op)
    parts = group._exchange(label, _only_to(group, root, _values(tensor))) if on_gpu is None else []
    if group.rank() == root:
        _fill(tensor, _reduced(parts, op) if on_gpu is None else on_gpu)


@_collective
def broadcast(
    tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False, group_src: int | None = None
) -> None:
    root = _root(group, src, group_src)
    label = _label("broadcast", tensor)
    if _nccl.takes(group, f"{label} from {root}", tensor):
        values = _nccl.from_rank(root, tensor)
    else:
        values = _from_root(group, label, root, lambda: [_values(tensor)] * group.size())
    if group.rank() != root:
        _fill(tensor, values)


def _fill_each(tensors: Sequence[Tensor] | None, parts: Sequence[np.ndarray | Tensor]) -> None:
    if len(tensors or ()) != len(parts):
        raise ValueError(f"expected a list of {len(parts)} tensors, one for each rank")
    for tensor, values in zip(tensors or (), parts):
        _fill(tensor, values)


@_collective
def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> None:
    sizes = [part.numel() for part in tensor_list]
    if len(sizes) != group.size() or sizes[group.rank()] != tensor.numel():
        raise ValueError(f"expected a list of {group.size()} tensors, one for each rank and of the size that it gives")
    if all(part.dtype is tensor.dtype for part in tensor_list) and _nccl.takes(
        group, f"all_gather({tensor.dtype}{sizes})", tensor
    ):
        _fill_each(tensor_list, _nccl.from_each(tensor, tensor_list))
    else:
        _fill_each(tensor_list, group._gather("all_gather", _values(tensor)))


@_collective
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> None:
    label = _label("all_gather", input_tensor)
    if _nccl.takes(group, label, input_tensor):
        _fill(output_tensor, fs.stack(_nccl.from_each(input_tensor)))
    else:
        _fill(output_tensor, np.stack(group._gather(label, _values(input_tensor))))


@_collective
def gather(
    tensor: Tensor,
    gather_list: Any = None,
    dst: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> None:
    root = _root(group, dst, group_dst)
    parts = group._exchange(_label("gather", tensor, root), _only_to(group, root, _values(tensor)))
    if group.rank() == root:
        _fill_each(gather_list, parts)


@_collective
def scatter(
    tensor: Tensor,
    scatter_list: Any = None,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> None:
    _fill(tensor, _from_root(group, "scatter", _root(group, src, group_src), lambda: list(map(_values, scatter_list))))


@_collective
def reduce_scatter(
    output: Tensor, input_list: list[Tensor], op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> None:
    if output.is_cuda and len(input_list) == group.size():
        joined = fs.cat([part.reshape(-1) for part in input_list])
        if (on_gpu := _reduced_on_gpu(group, _label("reduce_scatter", joined, op), joined, op)) is not None:
            return _fill(output, on_gpu.split([part.numel() for part in input_list])[group.rank()])
    _fill(output, _reduced(group._exchange(f"reduce_scatter({op})", list(map(_values, input_list))), op))


@_collective
def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> None:
    reduce_scatter(output, input.reshape(group.size(), -1).unbind(0), op, group)


@_collective
def all_to_all(
    output_tensor_list: list[Tensor], input_tensor_list: list[Tensor], group: Any = None, async_op: bool = False
) -> None:
    _fill_each(output_tensor_list, group._exchange("all_to_all", list(map(_values, input_tensor_list))))


@_collective
def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Any = None,
    input_split_sizes: Any = None,
    group: Any = None,
    async_op: bool = False,
) -> None:
    parts = np.split(_values(input), np.cumsum(input_split_sizes)[:-1] if input_split_sizes else group.size())
    _fill(output, np.concatenate(group._exchange("all_to_all_single", parts)))


@_collective
def barrier(group: Any = None, async_op: bool = False, device_ids: Any = None, timeout: Any = None) -> None:
    group._exchange("barrier", [None] * group.size(), timeout)


def monitored_barrier(group: Any = None, timeout: Any = None, wait_all_ranks: bool = False) -> None:
    barrier(group, timeout=timeout)


# Objects are pickled here, so that each rank gets a copy, and a helper process need not know their classes.
@_collective
def all_gather_object(object_list: list, obj: Any, group: Any = None) -> None:
    object_list[: group.size()] = map(pickle.loads, group._gather("all_gather_object", pickle.dumps(obj)))


@_collective
def gather_object(
    obj: Any, object_gather_list: Any = None, dst: int | None = None, group: Any = None, group_dst: int | None = None
) -> None:
    root = _root(group, dst, group_dst)
    parts = group._exchange(f"gather_object to {root}", _only_to(group, root, pickle.dumps(obj)))
    if group.rank() == root:
        object_gather_list[: group.size()] = map(pickle.loads, parts)


@_collective
def broadcast_object_list(
    object_list: list, src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> None:
    root = _root(group, src, group_src)
    pickled = _from_root(group, "broadcast_object_list", root, lambda: [pickle.dumps(object_list)] * group.size())
    if group.rank() != root:
        object_list[:] = pickle.loads(pickled)


@_collective
def scatter_object_list(
    scatter_object_output_list: list,
    scatter_object_input_list: Any = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    pickled = _from_root(
        group,
        "scatter_object_list",
        _root(group, src, group_src),
        lambda: list(map(pickle.dumps, scatter_object_input_list)),
    )
    scatter_object_output_list[0] = pickle.loads(pickled)


def _peer(group: ProcessGroup, among_all: int | None, in_group: int | None) -> int:
    if among_all is None and in_group is None:
        if group.size() != 2:
            refuse("receiving from any rank", "name the sender with src=")
        in_group = 1 - group.rank()
    peer = group._members[_root(group, among_all, in_group)]
    if peer == group._link.rank:
        raise ValueError("a rank cannot send to or receive from itself")
    group._check_process()
    return peer


@_collective
def isend(
    tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None
) -> Work:
    post(group, (group._link.rank, _peer(group, dst, group_dst), (f"send/recv with tag {tag}", _values(tensor))))
    return Work()


@_collective
def irecv(
    tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None
) -> Work:
    sender, me = _peer(group, src, group_src), group._link.rank
    post(
        group,
        (sender, me, None),
        lambda message: _fill(tensor, opened(message, f"send/recv with tag {tag}", sender, me)),
    )
    return Work(sender)


def send(tensor: Tensor, dst: int | None = None, group: Any = None, tag: int = 0, group_dst: int | None = None) -> None:
    isend(tensor, dst, group, tag, group_dst)
    flush()


def recv(tensor: Tensor, src: int | None = None, group: Any = None, tag: int = 0, group_src: int | None = None) -> int:
    work = irecv(tensor, src, group, tag, group_src)
    return -1 if work is None else work.result()


@dataclass
class P2POp:
    op: Callable[..., Work]
    tensor: Tensor
    peer: int | None = None
    group: Any = None
    tag: int = 0


def batch_isend_irecv(p2p_op_list: list[P2POp]) -> list[Work]:
    return [item.op(item.tensor, item.peer, item.group, item.tag) for item in p2p_op_list]
