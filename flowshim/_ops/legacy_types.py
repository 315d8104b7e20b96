"""Tensor(...), FloatTensor(...) and their kin."""

from typing import Any

import numpy as np

from .._backend import flow
from .._core import dtypes
from .._core.declare import method, ops
from .._core.errors import refuse, require
from .._core.state import context, state
from .._core.tensor import Tensor
from .storage_types import Storage, TypedStorage

_DTYPES = {
    "Float": dtypes.float32, "Double": dtypes.float64, "Half": dtypes.float16, "BFloat16": dtypes.bfloat16,
    "Long": dtypes.int64, "Int": dtypes.int32, "Char": dtypes.int8, "Byte": dtypes.uint8, "Bool": dtypes.bool_,
    "Short": dtypes.int16,
}  # fmt: skip
_WITHOUT_A_CLASS = {
    "ComplexHalf": dtypes.complex32, "ComplexFloat": dtypes.complex64, "ComplexDouble": dtypes.complex128,
    "UInt16": dtypes.uint16, "UInt32": dtypes.uint32, "UInt64": dtypes.uint64,
}  # fmt: skip


def _construct(dtype: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
    """Whole numbers are sizes, and anything else is data."""
    if not args and "size" in options:
        return ops.empty(dtype=dtype, **options)
    if not args and "data" in options:
        args = (options.pop("data"),)
    if len(args) != 1 or isinstance(args[0], (int, np.integer, flow.Size)):
        sizes = args[0] if len(args) == 1 and isinstance(args[0], flow.Size) else args or (0,)
        # As numbers, since PyTorch's traces do not follow these sizes.
        return ops.empty(*(int(n) if isinstance(n, Tensor) else n for n in sizes or [()]), dtype=dtype, **options)
    (data,) = args
    if isinstance(data, Storage):
        fits = not isinstance(data, TypedStorage) or data.dtype is dtype
        require(fits, f"Expected Storage of type {dtype} but got type {data._item}")
        return data._elements(dtype).detach()
    if isinstance(data, Tensor):
        require(data.dtype is dtype, f"expected a tensor of {dtype}, but got {data.dtype}", TypeError)
        return data.view(data.shape)
    require(not isinstance(data, (float, np.floating)), "new(): data must be a sequence (got float)", TypeError)
    if isinstance(data, np.ndarray) and "placement" not in options:
        return ops.as_tensor(data, dtype, options.get("device"))
    return ops.tensor(data, dtype=dtype, **options)


def _new_tensor(cls: type, *args: Any, **options: Any) -> Tensor:
    given = args[0].dtype if len(args) == 1 and isinstance(args[0], Tensor) else state.default_dtype
    if str(context.default_device) == "meta":  # which PyTorch's old constructors do not follow
        options = {"device": "cpu", **options}
    result = _construct(given, args, options)
    if cls is not Tensor:
        result.__class__ = cls
    return result


Tensor.__new__ = staticmethod(_new_tensor)


@method
def new(self: Tensor, *args: Any, **options: Any) -> Tensor:
    return _construct(self.dtype, args, {"device": self.device, **options})


class TensorType(type):
    dtype: Any
    is_cuda: bool
    is_sparse: bool

    def __call__(cls, *args: Any, **options: Any) -> Tensor:
        return _construct(cls.dtype, args, {"device": "cuda" if cls.is_cuda else "cpu", **options})

    def __instancecheck__(cls, instance: Any) -> bool:
        if not isinstance(instance, Tensor) or instance.is_sparse != cls.is_sparse:
            return False
        return instance.dtype is cls.dtype and instance.is_cuda == cls.is_cuda


def _types(module: str) -> dict[str, TensorType]:
    members = {"is_cuda": module.endswith("cuda"), "is_sparse": False, "__module__": module}
    return {f"{name}Tensor": TensorType(f"{name}Tensor", (), {"dtype": d, **members}) for name, d in _DTYPES.items()}


CPU_TYPES, CUDA_TYPES = _types("flowshim"), _types("flowshim.cuda")


def tensor_type(kind: Any) -> TensorType:
    if isinstance(kind, TensorType):
        return kind
    if kind is Tensor:
        return next(found for found in CPU_TYPES.values() if found.dtype is state.default_dtype)
    module, _, name = str(kind).rpartition(".")
    require(name in CPU_TYPES, f"invalid type: '{kind}'", ValueError)
    return (CUDA_TYPES if "cuda" in module else CPU_TYPES)[name]


@method
def type_op(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        names = {**_DTYPES, **_WITHOUT_A_CLASS}
        name = next((name for name, found in names.items() if found is self.dtype), str(self.dtype)[6:].capitalize())
        return f"torch.{'cuda.' * self.is_cuda}{'meta.' * self.is_meta}{'sparse.' * self.is_sparse}{name}Tensor"
    if isinstance(dtype, flow.dtype) or dtype in (float, int, bool):
        return self.to(dtype)
    kind = tensor_type(dtype)
    if not self.is_sparse and (kind.is_sparse or ".sparse." in str(dtype)):
        refuse(f"converting a dense tensor to the type {dtype}", "use to_sparse()")
    return self.to(None if kind.is_cuda == self.is_cuda else "cuda" if kind.is_cuda else "cpu", kind.dtype)
