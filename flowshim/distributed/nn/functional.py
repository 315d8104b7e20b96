"""Collectives with gradients."""

from typing import Any

import flowshim as fs
from flowshim import distributed
from flowshim._core.errors import refuse
from flowshim._core.primitives import with_gradient
from flowshim._core.tensor import Tensor
from flowshim.distributed import ReduceOp


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None) -> Tensor:
    if tensor.requires_grad and op not in (ReduceOp.SUM, ReduceOp.AVG):
        refuse(f"the gradient of {op}", "only sums and averages over ranks have one here")
    result = tensor.detach().clone()
    distributed.all_reduce(result, op, group)
    return with_gradient("all_reduce", result.clone(), [tensor], lambda grad: all_reduce(grad, op, group))


def all_gather(tensor: Tensor, group: Any = None) -> tuple[Tensor, ...]:
    result = fs.empty((distributed.get_world_size(group), *tensor.shape), dtype=tensor.dtype, device=tensor.device)
    distributed.all_gather_into_tensor(result, tensor, group)

    def backward(grad: Tensor) -> Tensor:
        return all_reduce(grad, group=group)[distributed.get_rank(group)]

    return with_gradient("all_gather", result.clone(), [tensor], backward).unbind(0)
