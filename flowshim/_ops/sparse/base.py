"""What all sparse layouts have in common, and how an op reaches its handler."""

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ..._backend import engine, flow
from ..._backend.objects import StockTensor
from ..._core import devices, dtypes
from ..._core.arguments import tensors_in
from ..._core.autograd.derivatives import derived
from ..._core.declare import op, ops
from ..._core.errors import refuse, require
from ..._core.grad_mode import enable_grad
from ..._core.portable import Reduced, portable
from ..._core.primitives import unchanged
from ..._core.promotion import map_tensors
from ..._core.raw import filled
from ..._core.tensor import Tensor
from ..pickling import reduce_parameter

if TYPE_CHECKING:
    from .coo import SparseTensor

Handler = TypeVar("Handler", bound=Callable[..., Any])
Self = TypeVar("Self", bound="Sparse")
_LINE_WIDTH = 80
_EMPTY = filled([0], 0, dtypes.float32, {"device": devices.CPU})
_HANDLERS: dict[str, Callable[..., Any]] = {}
_OWN_OPS: dict[object, Callable[..., Any]] = {}


class Sparse(Tensor):
    """To OneFlow it is an empty tensor. Our ops hand it to __torch_function__, which refuses what it does not know."""

    _is_stand_in = True
    _entries: Tensor
    _size: tuple[int, ...]

    def __init_subclass__(cls) -> None:
        cls.__name__ = "Tensor"  # PyTorch has one class for all layouts

    @classmethod
    def _of(cls: type[Self], values: Tensor, size: Sequence[int]) -> Self:
        self: Self = StockTensor.detach(_EMPTY)
        self.__class__ = cls
        self._entries, self._size = values, flow.Size(size)
        return self

    shape = property(lambda self: self._size)
    dtype = property(lambda self: self._entries.dtype)
    device = property(lambda self: self._entries.device)
    is_cuda = property(lambda self: self._entries.is_cuda)
    is_leaf = property(lambda self: self._entries.is_leaf)
    grad_fn = property(lambda self: self._entries.grad_fn)
    requires_grad = property(lambda self: self._entries.requires_grad, lambda self, on: self.requires_grad_(on))
    data = property(lambda self: self.detach(), lambda self, other: self._set_data(other))

    def _pattern(self) -> dict[str, Tensor]:
        """The tensors of indices, by their public names."""
        raise NotImplementedError

    def _with(self: Self, values: Tensor) -> Self:
        """Other values in the same places."""
        raise NotImplementedError

    def _as_coo(self) -> "SparseTensor":
        """With the entries in the same order."""
        raise NotImplementedError

    def _in_own_layout(self, other: "SparseTensor") -> "Sparse":
        raise NotImplementedError

    def _stored_parts(self) -> tuple[object, ...]:
        return *self._pattern().values(), self._entries.detach(), self._size

    def _as_gradient(self, of_entries: Tensor) -> "Sparse":
        return self._with(of_entries)

    @property
    def grad(self) -> Tensor | None:
        return None if self._entries.grad is None else self._as_gradient(self._entries.grad)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        self._entries.grad = None if gradient is None else gradient.sparse_mask(self)._entries

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if requires_grad != self.requires_grad and self.is_leaf:  # the program may hold the values too
            self._entries = self._entries.detach()
        self._entries.requires_grad_(requires_grad)
        return self

    def retain_grad(self) -> None:
        self._entries.retain_grad()

    def detach_(self) -> Tensor:
        self._entries = self._entries.detach()
        return self

    def numel(self) -> int:
        return math.prod(self._size)

    nelement = numel

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def to_dense(self, dtype: None = None, *, masked_grad: bool | None = None) -> Tensor:
        return self._as_coo().to_dense()

    def share_memory_(self) -> Tensor:
        for part in (*self._pattern().values(), self._entries):
            part.share_memory_()
        return self

    def is_shared(self) -> bool:
        return bool(self._entries.is_shared())

    def data_ptr(self) -> int:
        raise RuntimeError("Cannot access data pointer of Tensor that doesn't have storage")

    def _take_over(self, other: "Sparse") -> Tensor:
        self.__dict__.update({name: value for name, value in vars(other).items() if name != "_is_param"})
        return self

    def _set_data(self, other: "Sparse") -> None:
        require(other.layout is self.layout, "Attempted to set the data of a tensor to an incompatible tensor type.")
        self._take_over(other._with(other._entries.detach().requires_grad_(self.requires_grad)))

    def _become(self, other: Tensor) -> Tensor:
        """As the result of an in-place op."""
        if not isinstance(other, Sparse) or other.layout is not self.layout:
            raise RuntimeError("a sparse tensor can only take a sparse value of its layout")
        require(dtypes.can_cast(other.dtype, self.dtype), f"result type {other.dtype} can't be cast to {self.dtype}")
        other = other._with(other._entries.to(self.dtype))
        is_recorded = engine.is_grad_enabled() and (self.requires_grad or other.requires_grad)
        require(
            not (is_recorded and self.requires_grad and self.is_leaf),
            "a leaf Variable that requires grad is being used in an in-place operation.",
        )
        if not is_recorded and self._has_pattern_of(other):
            self._entries.copy_(other._entries)  # `.data` and values() see it too
            return self
        return self._take_over(self._in_graph_with(other) if self.requires_grad and not is_recorded else other)

    def _has_pattern_of(self, other: "Sparse") -> bool:
        pairs = zip(self._pattern().values(), other._pattern().values())
        return self._entries.shape == other._entries.shape and all(own is theirs for own, theirs in pairs)

    def _in_graph_with(self, other: "Sparse") -> "Sparse":
        """The other's values, at this one's place in the graph."""
        if self.is_leaf:
            result = other._with(other._entries.detach().requires_grad_())
            result.grad = self.grad
            return result
        with enable_grad():
            zeros = derived("copy", ops.zeros_like(self._entries), (self._entries, unchanged))
            return ops.add(self._with(zeros), other)  # type: ignore[no-any-return]

    def __repr__(self) -> str:  # type: ignore[override]
        lines = []
        for name, part in {**self._pattern(), "values": self._entries.detach()}.items():
            text = re.sub(r",\s+(dtype|device)=[^,)]+", "", repr(part))
            lines.append(f"{name}={text}".replace("\n", "\n" + " " * (len(name) + 8)))
        usual = (dtypes.or_default(None), dtypes.int64, dtypes.bool_)
        facts = [f"device='{self.device}'"] * self.is_cuda + [f"size={tuple(self._size)}", f"nnz={self._nnz()}"]
        facts += [f"dtype={self.dtype}"] * (self.dtype not in usual) + [f"layout={self.layout}"]
        facts += ["requires_grad=True"] * self.requires_grad
        text = "tensor(" + ",\n       ".join(lines)
        for i, fact in enumerate(facts):
            fits = len(text.rpartition("\n")[2]) + len(fact) + 4 <= _LINE_WIDTH and not (self.is_sparse and i == 0)
            text += (", " if fits else ",\n       ") + fact
        return text + ")"

    __str__ = __repr__

    def __reduce_ex__(self, protocol: object) -> Reduced:
        if "_is_param" in vars(self):
            return reduce_parameter(self.detach(), self.requires_grad, None)
        return portable("_utils._rebuild_sparse_tensor"), (self.layout, self._stored_parts())

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        result = self.detach().clone().requires_grad_(self.requires_grad)
        vars(result).update({name: value for name, value in vars(self).items() if name not in vars(result)})
        return result

    def __copy__(self) -> Tensor:
        return self._with(self._entries)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        kwargs = dict(kwargs or {})
        if not args and "input" in kwargs:
            args = (kwargs.pop("input"),)
        out, name = kwargs.pop("out", None), function.__name__
        handler = _OWN_OPS.get(function) or _HANDLERS.get(name)
        if handler is None and name.endswith("_") and name[:-1] in _HANDLERS:
            out, handler = args[0], _HANDLERS[name[:-1]]
        if handler is None:
            refuse(f"{name} on a sparse tensor", "call to_dense() first")
        result = handler(*args, **kwargs)
        if out is None:
            return result
        return out._become(result) if isinstance(out, Sparse) else out.resize_(result.shape).copy_(result)


def handles(names: str) -> Callable[[Handler], Handler]:
    """Makes a function answer for these ops, whenever one of their arguments is sparse."""

    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def through_coo(handler: Callable[..., Any]) -> Callable[..., Any]:
    """For a handler that knows only COO. A sparse result gets the layout of the first sparse argument."""

    def call(*args: object, **kwargs: object) -> object:
        first = next((x for x in tensors_in((*args, *kwargs.values())) if isinstance(x, Sparse)), None)
        args, kwargs = map_tensors((args, kwargs), lambda x: x._as_coo() if isinstance(x, Sparse) else x)
        result = handler(*args, **kwargs)
        return first._in_own_layout(result) if first is not None and isinstance(result, Sparse) else result

    return call


def sparse_op(name: str | None = None, **options: Any) -> Callable[[Handler], Handler]:
    """Declares an op whose own body takes sparse tensors."""

    def declare(body: Handler) -> Handler:
        _OWN_OPS[op(name, view=True, **options)(body)] = body
        return body

    return declare
