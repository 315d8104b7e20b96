"""Tensors as Python objects: numbers, iteration, NumPy, copying, pickling, and questions about them."""

import copy
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backend.objects import StockTensor, memory_address
from .._core import dtypes
from .._core.arguments import axis
from .._core.arrays import to_array
from .._core.declare import method, op, ops
from .._core.errors import require
from .._core.grad_mode import is_grad_enabled
from .._core.memory import extent_of, mark_exported, mark_shared, memory_of
from .._core.raw import bare, views_are_copies, window
from .._core.tensor import Memory, Parameter, Tensor, state_of
from .._native import accelerated


@op(function=False, method=True, view=True)
def item(input: Tensor) -> Any:
    require(input.numel() == 1, f"a Tensor with {input.numel()} elements cannot be converted to Scalar")
    return to_array(input).item()


@op(function=False, method=True, view=True)
def tolist(input: Tensor) -> Any:
    return to_array(input).tolist()


def _called_by_oneflow() -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((name for name in modules if not name.startswith("flowshim.")), "").startswith("oneflow.")


@op(function=False, method=True, view=True)
def numpy(input: Tensor, *, force: bool = False) -> Any:
    """It also takes tensors that PyTorch's rejects, since OneFlow's own code relies on that."""
    if input.requires_grad and not force and is_grad_enabled() and not _called_by_oneflow():
        raise RuntimeError("Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead.")
    if input.is_cuda or input.dtype is dtypes.bfloat16 or views_are_copies(input):
        return to_array(input)
    return to_array(mark_exported(input))


@method
def __array__(self: Tensor, dtype: Any = None, copy: Any = None) -> Any:
    array = numpy(self) if dtype is None else numpy(self).astype(dtype, copy=False)
    return array.copy() if copy else array


@method
def __array_wrap__(self: Tensor, array: Any, *_: Any) -> Tensor:
    return ops.from_numpy(array.astype(np.uint8) if array.dtype == bool else array)


@op(method=True, view=True)
def is_nonzero(input: Tensor) -> bool:
    if input.numel() != 1:
        how_many = "more than one value" if input.numel() else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {how_many} is ambiguous")
    return bool(item(input))


def _only_element(self: Tensor) -> Any:
    require(self.numel() == 1, "only one element tensors can be converted to Python scalars", ValueError)
    return item(self)


@accelerated
def _only_real(self: Tensor) -> float:
    value = _only_element(self)
    require(not value.imag, "a complex value cannot be converted to a real type without overflow")
    return value.real


@method
def __index__(self: Tensor) -> int:
    if self.numel() != 1 or dtypes.is_float(self.dtype):
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(item(self))


@method
def __format__(self: Tensor, spec: str) -> str:
    return format(item(self), spec) if not self.shape and not self.is_lazy else object.__format__(self, spec)


@method
@accelerated
def __len__(self: Tensor) -> int:
    require(self.shape, "len() of a 0-d tensor", TypeError)
    return int(self.shape[0])


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    require(self.shape, "iteration over a 0-d tensor", TypeError)
    return iter(self.unbind())


@method
def __contains__(self: Tensor, element: Any) -> bool:
    if not isinstance(element, (Tensor, int, float, complex, np.generic)):
        raise RuntimeError(f"Tensor.__contains__ only supports Tensor or scalar, but you passed in a {type(element)}.")
    return bool((self == element).any())


@method
@accelerated
def dim(self: Tensor) -> int:
    return len(self.shape)


@method
@accelerated
def size(self: Tensor, dim: Any = None) -> Any:
    shape = self.shape
    if dim is None:
        return shape
    require(shape, f"Dimension specified as {dim} but tensor has no dimensions", IndexError)
    return shape[axis(dim, len(shape))]


@method
def stride(self: Tensor, dim: Any = None) -> Any:
    if views_are_copies(self) or not self.numel():
        steps = tuple(int(np.prod(np.maximum(self.shape[d + 1 :], 1))) for d in range(len(self.shape)))
    else:
        steps = StockTensor.stride(self)
    return steps if dim is None else steps[axis(dim, len(steps))]


@method
def data_ptr(self: Tensor) -> int:
    if not self.is_local:
        return data_ptr(self.detach().to_local())
    if not self.numel():
        return 0
    mark_shared(self)  # so that the address stays
    if self.is_lazy or (self.is_cuda and self.dtype is dtypes.bool_):
        return id(memory_of(self))  # no address is to be had; this is at least equal just when the memory is
    if self.is_cuda or self.dtype is dtypes.bfloat16:
        return memory_address(self)
    return int(to_array(self).ctypes.data)


@method
def __deepcopy__(self: Tensor, memo: dict[int, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError(
            "Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol at the moment."
        )
    result = memo[id(self)] = _copy_in_copied_memory(self, memo)
    result.__class__ = type(self)
    result.requires_grad_(self.requires_grad)
    if self.grad is not None and not isinstance(self, Parameter):
        result.grad = self.grad.detach().clone()
    result.__dict__.update(copy.deepcopy(vars(self), memo))
    return result


def _copy_in_copied_memory(tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    """As in PyTorch, tensors that share memory go on doing so, but for parameters."""
    if isinstance(tensor, Parameter) or views_are_copies(tensor) or not tensor.numel():
        return bare(tensor).clone()
    memory = memory_of(tensor)
    if id(memory) not in memo:
        memo[id(memory)] = window(tensor, [extent_of(tensor)], [1], 0).clone()
        memo.setdefault(id(memo), []).append(memory)  # so that its id is not used again
    whole = memo[id(memory)]
    mark_shared(whole)
    result = window(whole, tensor.shape, StockTensor.stride(tensor), tensor.storage_offset())
    state_of(result).counter = Memory()
    return result


@method
def __copy__(self: Tensor) -> Tensor:
    result = Tensor._make_subclass(type(self), self, self.requires_grad)
    vars(result).update(vars(self))
    return result


@op(view=True)
def numel(input: Tensor) -> int:
    return int(input.numel())


@op(view=True)
def is_floating_point(input: Tensor) -> bool:
    return bool(input.dtype.is_floating_point)


@op(method=True, view=True)
def is_complex(input: Tensor) -> bool:
    return bool(input.dtype.is_complex)


@op(method=True, view=True)
def is_conj(input: Tensor) -> bool:
    return False


@op(method=True, view=True, also=["is_inference"])
def is_neg(input: Tensor) -> bool:
    return False


@op(method=True, view=True)
def is_same_size(input: Tensor, other: Tensor) -> bool:
    return bool(input.shape == other.shape)


@op(method=True, view=True)
def is_signed(input: Tensor) -> bool:
    return bool(input.dtype.is_signed)


@op(method=True, view=True)
def get_device(input: Tensor) -> int:
    return int(input.device.index) if input.is_cuda else -1


Tensor.__bool__ = is_nonzero
Tensor.__float__ = lambda self: float(_only_real(self))
Tensor.__complex__ = lambda self: complex(_only_element(self))
Tensor._cdata = property(id)
Tensor.__int__ = Tensor.__long__ = lambda self: int(_only_real(self))
Tensor.__reversed__ = lambda self: self.flip(0) if self.shape else self
Tensor.__setstate__ = lambda self, attributes: self.__dict__.update(attributes)
Tensor.ndimension = dim
Tensor.ndim = property(Tensor.dim)
Tensor.element_size = lambda self: self.dtype.bytes
Tensor.itemsize = property(Tensor.element_size)
Tensor.nbytes = property(lambda self: self.numel() * self.dtype.bytes)
Tensor.is_cpu = property(lambda self: not self.is_cuda)
Tensor.names = property(lambda self: (None,) * len(self.shape))
Tensor.is_set_to = lambda self, other: (
    (self.data_ptr(), self.shape, self.stride()) == (other.data_ptr(), other.shape, other.stride())
)
Tensor.has_names = lambda self: False
Tensor.is_meta = Tensor.is_nested = Tensor.is_quantized = Tensor.is_mkldnn = Tensor.is_mps = Tensor.is_xpu = False
Tensor.is_sparse_csr = Tensor.volatile = False
