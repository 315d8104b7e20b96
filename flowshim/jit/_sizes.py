"""While an example runs, sizes are tensors, as in PyTorch, and a Tensor's plain methods are shown to the recorder."""

import contextlib
import inspect
import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType, MethodDescriptorType

import flowshim as fs

from .._backend import flow
from .._core.arguments import axis
from .._core.declare import ops
from .._core.errors import refuse
from .._core.state import context
from .._core.tensor import Tensor
from .._core.transforms import T, Transform, indivisible

_stock_shape = Tensor.shape.__get__
_stock_size, _stock_numel, _stock_iter = Tensor.size, Tensor.numel, Tensor.__iter__


class Tracer(Transform):
    pass


def is_recording() -> bool:
    modes = context.function_modes
    if not modes or isinstance(modes[-1], Tracer):
        return bool(modes)
    if any(isinstance(mode, Tracer) for mode in modes):
        refuse("reading a size under vmap or a TorchFunctionMode while tracing", "trace the function without it")
    return False


class _SizeType(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, flow.Size)


class TracedSize(tuple[object, ...], metaclass=_SizeType):
    """OneFlow's Size holds only integers."""

    __class__ = flow.Size

    def __new__(cls, items: Iterable[object] = ()) -> "TracedSize":
        items = tuple(items)
        is_plain = all(isinstance(item, int) for item in items)
        return flow.Size(items) if is_plain else tuple.__new__(cls, items)  # type: ignore[no-any-return]

    def __getitem__(self, index: int | slice) -> object:  # type: ignore[override]
        return TracedSize(tuple(self)[index]) if isinstance(index, slice) else tuple(self)[index]

    def __add__(self, other: Sequence[object]) -> "TracedSize":  # type: ignore[override]
        return TracedSize((*self, *other))

    def __radd__(self, other: Sequence[object]) -> "TracedSize":
        return TracedSize((*other, *self))

    def numel(self) -> int:
        return math.prod(map(int, self))  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


@indivisible
def measured(tensor: Tensor, dim: int | None) -> Tensor:
    count = tensor.numel() if dim is None else tensor.shape[dim]
    return ops.full((), count, dtype=flow.int64, device="cpu")  # type: ignore[no-any-return]


@indivisible
def broadcast_sizes(*shapes: object) -> list[Tensor]:
    return [ops.full((), size, dtype=flow.int64, device="cpu") for size in ops.broadcast_shapes(*shapes)]


def _shape(self: Tensor) -> object:
    shape = _stock_shape(self)
    if not is_recording():
        return shape
    if sys._getframe(1).f_globals.get("__name__", "").startswith("oneflow"):
        return shape
    return TracedSize(measured(self, dim) for dim in range(len(shape)))


def _size(self: Tensor, dim: int | None = None) -> object:
    if not is_recording() or dim is None:
        return _stock_size(self, dim)
    axis(dim, len(_stock_shape(self)))
    return measured(self, int(dim))


def _numel(self: Tensor) -> object:
    return measured(self, None) if is_recording() else _stock_numel(self)


def _iterate(self: Tensor) -> Iterator[Tensor]:
    return iter(self.unbind(0)) if is_recording() and _stock_shape(self) else _stock_iter(self)  # type: ignore[no-any-return]


def _replacements() -> dict[str, object]:
    found: dict[str, object] = {}
    for name in dir(Tensor):
        member = inspect.getattr_static(Tensor, name)
        if isinstance(member, FunctionType):
            is_shown = member.__code__.co_filename.endswith("dispatch.py")
            if not is_shown and name not in ("__init__", "new"):
                found[name] = indivisible(_named(name, member))
        elif isinstance(member, MethodDescriptorType) and not name.startswith("_"):
            found[name] = indivisible(_named(name, member))
        elif name == "_make_subclass":
            found[name] = staticmethod(indivisible(_named(name, member.__func__)))
        elif isinstance(member, property) and member.fget is not None:
            setter: Callable[..., None] | None = member.fset and indivisible(_named("set", member.fset))
            found[name] = property(indivisible(_named(name, member.fget)), setter)
    return found | dict(shape=property(_shape), size=_size, numel=_numel, nelement=_numel, __iter__=_iterate)


def _named(name: str, function: Callable[..., T]) -> Callable[..., T]:
    def call(*args: object, **kwargs: object) -> T:
        return function(*args, **kwargs)

    call.__name__ = name
    return call


class _Patches:
    """They would slow every op, so they are in place only while some thread records."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._before: dict[str, object] = {}

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                replacements = _replacements()
                self._before = {name: vars(Tensor).get(name) for name in replacements}
                self._install(replacements, TracedSize)
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._install(self._before, flow.Size)

    @staticmethod
    def _install(members: dict[str, object], size: type) -> None:
        vars(fs)["Size"] = size
        for name, member in members.items():
            if member is None:
                delattr(Tensor, name)
            else:
                setattr(Tensor, name, member)


patches = _Patches()
