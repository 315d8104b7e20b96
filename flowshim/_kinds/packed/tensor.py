"""The class of packed tensors. Memory, views and autograd are all those of the plain tensor of their parts."""

import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from ... import _prims as prims
from ..._core import dtypes
from ..._core.arguments import Shape, sizes
from ..._core.arrays import Array, to_array
from ..._core.autograd.notes import RemovableHandle
from ..._core.dtypes import DType
from ..._core.emulation import make
from ..._core.errors import refuse, require
from ..._core.grad_mode import is_grad_enabled
from ..._core.printing import notes_on, show_values, with_notes
from ..._core.results import laid_out
from ..._core.tensor import Tensor, state_of
from ..._ops import strided, views
from ..base import Kind
from ..calls import CASTS, QUESTIONS, VIEWS, Rules

# dtype -> the dtype of its parts, and how many make an element
PARTS: dict[DType, tuple[DType, int]] = {
    **{whole: (part, 2) for whole, part in dtypes.PART_OF.items()},
    **dict.fromkeys(dtypes.FLOAT8.values(), (dtypes.uint8, 1)),
    dtypes.int16: (dtypes.uint8, 2),
    dtypes.uint16: (dtypes.uint8, 2),
    dtypes.uint32: (dtypes.int32, 1),
    dtypes.uint64: (dtypes.int64, 1),
}
RULES = Rules()
RULES.composed(f"{VIEWS} {CASTS} {QUESTIONS} item tolist")


@dataclass
class Packing:
    parts: Tensor
    dtype: DType
    is_conj: bool = False  # the values are the conjugates of what the parts hold
    asks_for_grad: bool = False  # a float8 weight may, though it can get none
    base: Tensor | None = None
    grad: "Packed | None" = None  # so that `.grad` stays the same object


def _of_parts(name: str) -> property:
    return property(lambda self: getattr(self._parts, name))


class Packed(Kind):
    __slots__ = ()

    @property
    def _own(self) -> Packing:
        return cast(Packing, state_of(self).payload)

    @property
    def _parts(self) -> Tensor:
        return self._own.parts

    _noun = property(lambda self: str(self.dtype).removeprefix("torch."))  # type: ignore[assignment]
    _strides = property(lambda self: tuple(step // self._count for step in self._parts.stride()[:-1]))  # type: ignore[assignment]
    _count = property(lambda self: PARTS[self.dtype][1])
    _base = property(lambda self: self._own.base if self._parts._is_view() else None)
    shape = property(lambda self: self._parts.shape[:-1])
    dtype = property(lambda self: self._own.dtype)
    device, is_cuda, is_cpu, is_leaf, grad_fn = map(_of_parts, ("device", "is_cuda", "is_cpu", "is_leaf", "grad_fn"))
    output_nr, retains_grad, retain_grad = map(_of_parts, ("output_nr", "retains_grad", "retain_grad"))
    _version, _is_view, data_ptr = map(_of_parts, ("_version", "_is_view", "data_ptr"))
    is_pinned, is_shared = map(_of_parts, ("is_pinned", "is_shared"))
    requires_grad = property(
        lambda self: self._parts.requires_grad or self._own.asks_for_grad, lambda self, on: self.requires_grad_(on)
    )

    def _with(self, parts: Tensor) -> "Packed":
        """Of the same dtype and conjugation."""
        return make(Packed, Packing(parts, self.dtype, self._own.is_conj))

    def _view(self, parts: Tensor) -> "Packed":
        view = self._with(parts)
        view._own.base = self if self._base is None else self._base
        return view

    def _detached(self) -> Tensor:
        return self._with(self._parts.detach())

    def _in_autograd(self) -> Tensor:
        return self._parts if self.dtype.is_complex else super()._in_autograd()

    def _as_gradient(self, gradient: Tensor) -> Tensor:
        return self._with(_adjacent(gradient)).resolve_conj()

    def _stored(self) -> Tensor:
        if self._own.asks_for_grad and is_grad_enabled():
            return self._in_autograd()
        return cast(Tensor, self.resolve_conj()._parts) if self._own.is_conj else self._parts

    def _wrapper(self) -> Callable[[Tensor], Tensor]:
        return functools.partial(packed, dtype=self.dtype)

    def _viewed(self, function: Callable[..., Tensor], shape: Shape, *arguments: Sequence[int]) -> Tensor:
        parts, count = self._parts, self._count
        if function is prims.slice:
            starts, stops, steps = arguments
            return self._view(views.sliced(parts, [*starts, 0], [*stops, count], [*steps, 1]))
        if function is prims.transpose:
            return self._view(parts.permute(*arguments[0], len(shape)))
        return self._view((parts.expand if function is prims.expand else parts.view)(*shape, count))

    def _arranged(self, arrange: Callable[[Sequence[int]], strided.Geometry]) -> Tensor:
        count = self._count

        def with_parts(steps: Sequence[int]) -> strided.Geometry:
            shape, strides, offset = arrange(steps[:-1])
            return [*shape, count], [*strides, steps[-1]], offset

        return self._view(strided.arranged(self._parts, with_parts))

    def _laid_out(self, strides: Sequence[int] | None) -> Tensor:
        if strides is None or strides == self._strides:
            return self
        return self._with(laid_out(self._parts.contiguous(), (*(step * self._count for step in strides), 1)))

    def _copy_of_data(self, memo: dict[int, object]) -> Tensor:
        return self._with(copy.deepcopy(self._parts.detach(), memo))

    @property
    def data(self) -> Tensor:
        return self._with(self._parts.data)

    @data.setter
    def data(self, data: Tensor) -> None:
        if isinstance(data, Packed) and data.dtype.is_complex and self.dtype.is_complex and not self._own.is_conj:
            self._parts.data, self._own.dtype = data.detach()._stored(), data.dtype
        else:
            self._set_data(data)

    @property
    def grad(self) -> Tensor | None:
        own, held = self._own, self._parts.grad
        if held is None:
            own.grad = None
        elif own.grad is None or own.grad._parts is not held or own.grad.dtype is not own.dtype:
            if held.is_sparse:
                refuse("a sparse gradient of a complex tensor", "leave out sparse=True")
            own.grad = self._with(held)
        return own.grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            require(gradient.dtype is self.dtype, f"attempting to assign a {gradient.dtype} gradient to {self.dtype}")
            gradient = (gradient.conj() if self._own.is_conj else gradient).resolve_conj()
        self._parts.grad = None if gradient is None else gradient._parts
        self._own.grad = None if self._own.is_conj else cast(Packed, gradient)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    _grad = grad

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if self.dtype.is_floating_point:
            self._own.asks_for_grad = bool(requires_grad)
        else:
            self._parts.requires_grad_(requires_grad)
        return self

    def detach_(self) -> Tensor:
        return self._rebind(self._detached())

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        dtype, is_conj = self.dtype, self._own.is_conj

        def on_parts(parts: Tensor) -> Tensor | None:
            gradient = packed(parts, dtype)
            changed = hook(gradient.conj() if is_conj else gradient)
            return None if changed is None else (changed.conj() if is_conj else changed)._stored()

        return cast(RemovableHandle, self._in_autograd().register_hook(on_parts))

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        this = weakref.ref(self)

        def on_parts(_: Tensor) -> None:
            return None if (tensor := this()) is None else hook(tensor)

        return cast(RemovableHandle, self._in_autograd().register_post_accumulate_grad_hook(on_parts))

    def is_contiguous(self, memory_format: object = None) -> bool:
        return bool(self._parts.is_contiguous()) if memory_format is None else super().is_contiguous(memory_format)

    def storage_offset(self) -> int:
        return int(self._parts.storage_offset() // self._count)

    def share_memory_(self) -> Tensor:
        self._parts.share_memory_()
        return self

    def pin_memory(self, device: object = None) -> Tensor:
        return self._with(self._parts.pin_memory())

    def resize_(self, *size: object, memory_format: object = None) -> Tensor:
        self._parts.resize_(*sizes(size), self._count)
        return self

    def _values_on_host(self) -> Array:
        values = self._detached()
        if self.dtype.is_floating_point or self.dtype is dtypes.complex32:
            return to_array(values.to(dtypes.complex64 if self.dtype.is_complex else dtypes.float32))
        parts = np.ascontiguousarray(to_array(values._stored()))
        return parts.reshape(-1).view(str(self._noun)).reshape(tuple(self.shape))

    def _text(self, tensor_contents: str | None) -> str:
        return with_notes(self, lambda indent: tensor_contents or show_values(to_array(self), indent), notes_on(self))


def _adjacent(parts: Tensor) -> Tensor:
    """An element's parts lie side by side."""
    count, (*steps, last) = parts.shape[-1], parts.stride()
    is_fit = count == 1 or (last == 1 and not any(step % count for step, size in zip(steps, parts.shape) if size > 1))
    return parts if is_fit else parts.contiguous()


def packed(parts: Tensor, dtype: DType) -> Packed:
    if not parts.is_local or parts.is_lazy:
        refuse(f"{dtype} in a global tensor or in nn.Graph", "OneFlow has no kernels for it")
    return make(Packed, Packing(_adjacent(parts), dtype))
