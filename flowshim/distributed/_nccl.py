"""Collectives that stay on the GPUs, and for which the host does not wait."""

import functools
from collections.abc import Sequence

import flowshim as fs
from flowshim import _prims as prims
from flowshim._backend import flow
from flowshim._core.raw import duplicate
from flowshim._core.tensor import Tensor
from flowshim._prims.ranks import broadcast_in_place
from flowshim.distributed._group import ProcessGroup, flush
from flowshim.distributed._link import own_link


@functools.cache
def _home() -> fs.device:
    """The only GPU on which OneFlow calls NCCL."""
    return fs.device("cuda", flow.env.get_local_rank())


def _is_used(group: ProcessGroup, tensor: Tensor) -> bool:
    is_world = group._link is own_link and 1 < group.size() == own_link.size
    if not (is_world and group._wants_nccl and tensor.is_cuda and tensor.is_local and not tensor._is_stand_in):
        return False
    if own_link.has_nccl is None:  # ranks that share a GPU, or see only one each, cannot use it
        own_link.has_nccl = all(group._gather("the first collective on a GPU", tensor.device == _home()))
    if own_link.has_nccl:
        group._check_process()
        flush()
    return own_link.has_nccl


def takes(group: ProcessGroup, label: str, tensor: Tensor) -> bool:
    """Whether this collective goes through NCCL, which all ranks answer alike. If so, it is announced under `label`."""
    if is_used := _is_used(group, tensor):
        own_link.announce(label, group._timeout, None)
    return is_used


def from_each_host(group: ProcessGroup, label: str, item: list[int], about: Tensor) -> list[list[int]]:
    """A message through OneFlow would wait for all earlier calls of NCCL, and so for the GPU."""
    return own_link.announce(label, group._timeout, item) if _is_used(group, about) else group._gather(label, item)


def total(tensor: Tensor) -> Tensor:
    return prims.local_all_reduce(tensor.detach().to(_home()).contiguous()) if tensor.numel() else tensor


def from_rank(source: int, tensor: Tensor) -> Tensor:
    """The source's tensor. On the others, only its shape and dtype count."""
    if source == own_link.rank:
        carried = duplicate(tensor.detach().to(_home())).view(-1)  # OneFlow writes to it there too
    else:
        carried = fs.empty(tensor.numel(), dtype=tensor.dtype, device=_home())
    return (broadcast_in_place(carried, src_rank=source) if tensor.numel() else carried).view(tensor.shape)


def from_each(own: Tensor, like: Sequence[Tensor] | None = None) -> list[Tensor]:
    shapes = like or [own] * own_link.size
    return [from_rank(rank, own if rank == own_link.rank else each) for rank, each in enumerate(shapes)]
