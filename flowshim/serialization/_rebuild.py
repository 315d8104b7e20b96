"""The functions that PyTorch's pickles call to make tensors."""

import pickle
from collections.abc import Callable
from typing import Any

import flowshim as fs
from flowshim._core.errors import refuse
from flowshim._core.tensor import Parameter, Tensor
from flowshim.serialization._storages import span


def _with_attributes(tensor: Any, state: Any) -> Tensor:
    for part in state if isinstance(state, tuple) else (state,):
        tensor.__dict__.update(part or {})
    return tensor


def tensor_v2(
    storage: Tensor,
    offset: int,
    size: tuple,
    stride: tuple,
    requires_grad: bool = False,
    hooks: Any = None,
    metadata: Any = None,
) -> Tensor:
    if len(size) != len(stride) or min((offset, *size, *stride)) < 0:
        raise pickle.UnpicklingError("a tensor has a negative size, stride or offset")
    if 0 in size:
        return storage.new_empty(size).requires_grad_(requires_grad)
    if offset + span(size, stride) > storage.numel():
        raise pickle.UnpicklingError("a tensor reaches past the end of its storage")
    tensor = storage.as_strided(size, stride, offset).detach()
    return (-tensor if (metadata or {}).get("neg") else tensor).requires_grad_(requires_grad)


def tensor_v3(*arguments: Any) -> None:
    refuse(f"a checkpoint with a tensor of {arguments[6]}", "OneFlow has no such dtype")


def parameter(data: Tensor, requires_grad: bool, hooks: Any, state: Any = None) -> Tensor:
    return _with_attributes(Parameter(data, requires_grad), state)


def from_type(rebuild: Callable[..., Tensor], kind: type, arguments: tuple, state: Any) -> Tensor:
    tensor = rebuild(*arguments)
    return _with_attributes(
        tensor if type(tensor) is kind else Tensor._make_subclass(kind, tensor, tensor.requires_grad), state
    )


def sparse_tensor(layout: str, parts: tuple) -> Tensor:
    if layout != "torch.sparse_coo":
        refuse(f"a checkpoint with a {layout} tensor", "the only sparse layout is COO")
    tensor = fs.sparse_coo_tensor(*parts[:3])
    return tensor.coalesce() if len(parts) > 3 and parts[3] else tensor


def meta_tensor(dtype: Any, size: tuple, stride: tuple, requires_grad: bool) -> Tensor:
    return fs.empty(size, dtype=dtype, device="meta", requires_grad=requires_grad)


def quantized(*arguments: Any) -> None:
    refuse("a checkpoint with quantized tensors", "dequantize them in PyTorch first")


REBUILDERS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": tensor_v2,
    "torch._utils._rebuild_tensor_v2": tensor_v2,
    "torch._utils._rebuild_tensor_v3": tensor_v3,
    "torch._utils._rebuild_parameter": parameter,
    "torch._utils._rebuild_parameter_with_state": parameter,
    "torch._utils._rebuild_sparse_tensor": sparse_tensor,
    "torch._utils._rebuild_meta_tensor_no_storage": meta_tensor,
    "torch._utils._rebuild_qtensor": quantized,
    "torch._tensor._rebuild_from_type": from_type,
    "torch._tensor._rebuild_from_type_v2": from_type,
    "torch.serialization._get_layout": lambda name: name,
}
