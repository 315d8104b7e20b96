"""What the function under vmap is given for a mapped tensor: it looks like one sample, and holds them all."""

import inspect
from collections.abc import Callable, Sequence
from typing import NoReturn

from ._backend import flow
from ._backend.objects import StockTensor
from ._core import modes
from ._core.errors import refuse
from ._core.tensor import Tensor

# No kernel takes this dtype, so a call that goes around flowshim raises, and cannot compute on a single sample.
_NOTHING = flow._C.empty((0,), dtype=flow.record)
_SAME_IN_ALL = frozenset(
    "shape size dim ndim ndimension numel nelement dtype device layout is_cuda is_cpu is_local is_global is_lazy "
    "is_floating_point stride storage_offset is_contiguous requires_grad is_leaf grad_fn _version".split()
)
_NOT_FORWARDED = frozenset(
    "class dict weakref new init init_subclass subclasshook getattribute setattr delattr dir hash sizeof repr str "
    "format iter len torch_function reduce reduce_ex copy deepcopy".split()
)


class Batched(Tensor):
    """`level` is the vmap that made it. Where they are nested, the samples may be those of an outer one."""

    __slots__ = ()
    level: object
    samples: Sequence[Tensor]

    def __new__(cls, level: object, samples: Sequence[Tensor]) -> "Batched":
        self: Batched = StockTensor.detach(_NOTHING)
        self.__class__ = cls
        self.level, self.samples = level, samples
        return self

    @classmethod
    def __torch_function__(cls, *_: object) -> NoReturn:
        raise RuntimeError(
            "a tensor has escaped from vmap: it was used after the function returned, in a hook, or in another thread"
        )

    def __repr__(self) -> str:
        return f"BatchedTensor({list(self.samples)})"

    __str__ = __repr__


def first_sample(tensor: Tensor) -> Tensor:
    while type(tensor) is Batched:
        tensor = tensor.samples[0]
    return tensor


def _refuse_access(*_: object) -> NoReturn:
    refuse("this use of a tensor under vmap", "it needs the memory of a single tensor. Move it out of the function")


def _for_each(name: str, function: Callable[..., object]) -> Callable[..., object]:
    def call(self: Batched, /, *args: object, **kwargs: object) -> object:
        return modes.dispatch(function, [self], (self, *args), kwargs)

    call.__name__ = function.__name__ = name
    return call


def _forwarded(name: str, is_method: bool) -> object:
    if name in _SAME_IN_ALL:
        setter = _for_each(name, lambda x, on: x.requires_grad_(on)) if name == "requires_grad" else _refuse_access
        return property(lambda self: getattr(self.samples[0], name), setter)  # type: ignore[arg-type]
    if is_method:
        return _for_each(name, lambda x, /, *args, **kwargs: getattr(x, name)(*args, **kwargs))
    return property(_for_each(name, lambda x: getattr(x, name)), _refuse_access)


def _forward_members() -> None:
    for name in dir(Tensor):
        member = inspect.getattr_static(Tensor, name)
        if (name.startswith("__") and name.strip("_") in _NOT_FORWARDED) or isinstance(member, staticmethod):
            continue
        if name == "_state":
            setattr(Batched, name, property(_refuse_access, _refuse_access))
        elif callable(member) or inspect.isdatadescriptor(member):
            setattr(Batched, name, _forwarded(name, callable(member)))


_forward_members()
