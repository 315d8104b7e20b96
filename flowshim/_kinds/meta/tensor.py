"""A meta tensor is its description."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, cast

from ... import _prims as prims
from ..._backend import flow
from ..._core import devices, dtypes, layouts, limits
from ..._core.arguments import Shape
from ..._core.autograd.notes import RemovableHandle, add_hook
from ..._core.dtypes import DType
from ..._core.emulation import Function, make
from ..._core.errors import refuse, require
from ..._core.grad_mode import is_grad_enabled
from ..._core.printing import with_notes
from ..._core.state import state
from ..._core.tensor import Tensor, state_of
from ..._ops.strided import Geometry
from ..base import Kind
from ..calls import CASTS, QUESTIONS, VIEWS, Rules

META = devices.device("meta")
RULES = Rules()
RULES.composed(f"{VIEWS} {CASTS} {QUESTIONS}")


@dataclass(eq=False)
class Extent:
    """What meta tensors share where others share memory."""

    nbytes: int


class MetaBackward:
    """The `grad_fn` of a meta tensor. No graph is behind it."""

    next_functions = ()

    def name(self) -> str:
        return type(self).__name__


@dataclass
class Description:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType
    storage: Extent
    offset: int = 0
    requires_grad: bool = False
    is_leaf: bool = True
    base: Tensor | None = None
    grad: Tensor | None = None


class Meta(Kind):
    __slots__ = ()
    _noun = "meta"
    device = META
    is_meta = True
    is_cpu = is_cuda = retains_grad = False
    _version = output_nr = 0

    @property
    def _own(self) -> Description:
        return cast(Description, state_of(self).payload)

    shape = property(lambda self: flow.Size(self._own.shape))
    dtype = property(lambda self: self._own.dtype)
    is_leaf = property(lambda self: self._own.is_leaf)
    grad_fn = property(lambda self: None if self.is_leaf else MetaBackward())
    requires_grad = property(lambda self: self._own.requires_grad, lambda self, on: self.requires_grad_(on))
    grad = _grad = property(lambda self: self._own.grad, lambda self, grad: setattr(self._own, "grad", grad))
    _extent = property(lambda self: self._own.storage)
    _base = property(lambda self: self._own.base)
    _strides = property(lambda self: self._own.strides)  # type: ignore[assignment]

    def _is_view(self) -> bool:
        return self._own.base is not None

    def storage_offset(self) -> int:
        return self._own.offset

    def data_ptr(self) -> int:
        return 0

    def is_pinned(self) -> bool:
        return False

    is_shared = is_pinned

    def share_memory_(self) -> Tensor:
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if bool(requires_grad) != self.requires_grad:
            require(self.is_leaf, "you can only change requires_grad flags of leaf variables.")
            require(has_gradients(self.dtype), "only Tensors of floating point dtype can require gradients")
            self._own.requires_grad = bool(requires_grad)
        return self

    def detach_(self) -> Tensor:
        return self._rebind(self._detached())

    def retain_grad(self) -> None:
        """No pass will run."""

    def register_hook(self, hook: Function) -> RemovableHandle:
        require(self.requires_grad, "cannot register a hook on a tensor that doesn't require gradient")
        return add_hook({}, hook)

    register_post_accumulate_grad_hook = register_hook

    def resize_(self, *size: object, memory_format: object = None) -> Tensor:
        return self._rebind(self.new_empty(*size))

    def set_(self, *_: object, **__: object) -> NoReturn:
        refuse("set_ on a meta tensor", "assign to its .data")

    def _values_on_host(self) -> NoReturn:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")

    def _detached(self) -> Tensor:
        return make(Meta, replace(self._own, requires_grad=False, is_leaf=True, base=None, grad=None))

    def _copy_of_data(self, memo: dict[int, object]) -> Tensor:
        result = self._detached()
        result._own.storage = copy.deepcopy(self._own.storage, memo)
        return result

    def _view(self, shape: Shape, strides: Sequence[int], shift: int = 0) -> "Meta":
        own, base = self._own, self if self._own.base is None else self._own.base
        view = Description(tuple(shape), tuple(strides), own.dtype, own.storage, own.offset + shift, base=base)
        return following(make(Meta, view), [self])

    def _viewed(self, function: Callable[..., Tensor], shape: Shape, *arguments: Sequence[int]) -> Tensor:
        if function is prims.transpose:
            return self._view(shape, [self._strides[d] for d in arguments[0]])
        starts = arguments[0] if function is prims.slice else ()
        return self._view(shape, layouts.contiguous_strides(shape), sum(a * b for a, b in zip(starts, self._strides)))

    def _restated(self, strides: Callable[[], Sequence[int]]) -> Tensor:
        self._own.strides = tuple(strides()) if self.numel() else self._own.strides
        return self

    def _arranged(self, arrange: Callable[[Sequence[int]], Geometry]) -> Tensor:
        return self._view(*arrange(self._strides))

    def __format__(self, spec: str) -> str:
        return object.__format__(self, spec)

    def _text(self, tensor_contents: str | None) -> str:
        notes = ["device='meta'", f"size={tuple(self.shape)}"]
        return with_notes(self, lambda _: "...", notes + [f"dtype={self.dtype}"] * (self.dtype != state.default_dtype))


def has_gradients(dtype: DType) -> bool:
    return dtypes.category(dtype) >= dtypes.FLOATING


def described(shape: Shape, dtype: DType, strides: Sequence[int] | None = None) -> Meta:
    strides = layouts.contiguous_strides(shape) if strides is None else tuple(strides)
    size = limits.reach_of(shape, strides) * dtype.itemsize if all(shape) else 0
    return make(Meta, Description(tuple(shape), strides, dtype, Extent(size)))


def following(result: Meta, inputs: Sequence[Tensor]) -> Meta:
    """A result, with the flags that autograd would give it."""
    if is_grad_enabled() and has_gradients(result.dtype) and any(tensor.requires_grad for tensor in inputs):
        result._own.requires_grad, result._own.is_leaf = True, False
    return result
