"""The classes that OneFlow builds its results as. Ops add their methods where they are declared."""

import weakref
from typing import TYPE_CHECKING, Any

from .._backend import objects, spelling
from .._backend.objects import StockParameter, StockTensor


class Memory:
    """What tensors with the same bytes have in common. Each field starts as None."""

    __slots__ = (
        "version", "earlier", "readers", "shared", "exported", "in_graph", "extent", "size", "read_only",
        "exact_layout", "cast_of", "known", "__weakref__",
    )  # fmt: skip

    version: int | None  # how often it was written to
    earlier: int | None  # the writes to its tensor before that moved here
    readers: list[weakref.ref[Any]] | None  # each is told before a write; see saved.py
    shared: bool | None  # the program has had more than one way to these bytes
    exported: bool | None  # NumPy can see them
    in_graph: bool | None  # a compiled nn.Graph holds their address
    extent: int | None  # in elements; noted once the first tensor may be out of reach
    size: int | None  # in bytes, where the extent does not tell: it was told to shrink, or is seen as another dtype
    read_only: bool | None  # it is a copy that stands in for a view
    exact_layout: bool | None  # PyTorch's strides are known to be the same
    cast_of: "weakref.ref[Tensor] | None"  # the input of an op, which has widened it
    known: object  # see known.py


class TensorState:
    """All that flowshim keeps on a tensor. Each field starts as None; memory.py and writes.py change them."""

    __slots__ = (
        "memory", "counter", "base", "seen", "sealed", "route", "copies", "rebinding", "graph_role", "grad",
        "gradient_of", "retains_grad", "frozen", "is_saved_input", "is_view_in_torch", "payload",
    )  # fmt: skip

    memory: Memory
    counter: Memory  # whose version this tensor's writes raise: `.data` has the same memory, and another counter
    base: "Tensor | None"  # of a view
    seen: int | None  # the counter's version when this view got its place in the graph
    sealed: str | None  # how this view was made, if autograd cannot follow a write to it or to its base
    route: Any  # where views are copies: the calls from the base, as (earlier route, function, arguments)
    copies: "list[weakref.ref[Tensor]] | None"  # and the views that a base has to take again
    rebinding: Any  # see saved.py
    graph_role: str | None  # in nn.Graph: "source" for a parameter or buffer, "variable" for its stand-in, "constant"
    grad: "tuple[Tensor | None, Tensor] | None"  # what OneFlow held, and what `.grad` gave or was given then
    gradient_of: "weakref.ref[Tensor] | None"
    retains_grad: bool | None
    frozen: "tuple[Tensor, int] | None"  # a frozen leaf's node, and its C++ tensor at that time
    is_saved_input: bool | None  # a derivative has read it back; in PyTorch that gives the op's very input
    is_view_in_torch: bool | None  # see `ends_in_view` in declare.py
    payload: object  # what an emulated tensor is made of


class Tensor(StockTensor):
    __slots__ = ("_state", "__dict__", "__weakref__")
    __module__ = "flowshim"
    __array_priority__ = 1000  # so that NumPy scalars on the left defer to us
    __hash__ = object.__hash__

    _state: TensorState | None
    _is_stand_in = False  # OneFlow holds none of its data: it is sparse, or see emulation.py
    is_sparse = False

    if TYPE_CHECKING:  # the ops add these
        __add__: Any
        __radd__: Any
        __sub__: Any
        __rsub__: Any
        __mul__: Any
        __rmul__: Any
        __truediv__: Any
        __rtruediv__: Any
        __pow__: Any
        __rpow__: Any
        __eq__: Any
        __ne__: Any
        __lt__: Any
        __le__: Any
        __gt__: Any
        __ge__: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """__new__ has made the tensor."""


def state_of(tensor: Tensor) -> TensorState:
    own = tensor._state
    if own is None:
        own = tensor._state = TensorState()
        own.memory = own.counter = Memory()
    return own


class _ParameterMeta(type(Tensor)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return super().__instancecheck__(value) or (
            cls is Parameter and isinstance(value, Tensor) and "_is_param" in vars(value)
        )


class Parameter(Tensor, StockParameter, metaclass=_ParameterMeta):
    __module__ = "flowshim.nn.parameter"

    def __new__(cls, data: Any = None, requires_grad: bool = True) -> Any:
        if data is None:
            data = Tensor()
        if not isinstance(data, Tensor):
            raise TypeError(f"a Parameter is made from a Tensor, not from {type(data).__name__}")
        shown = data.__class__
        if cls is not Parameter or shown is Tensor or issubclass(shown, Parameter):
            return Tensor._make_subclass(cls, data, requires_grad)
        marked = data.detach().requires_grad_(requires_grad)  # a subclass keeps its behaviour
        marked._is_param = True
        return marked

    def __repr__(self) -> str:
        return "Parameter containing:\n" + Tensor.__repr__(self)


def _class_repr(cls: type) -> str:
    """Libraries such as tensorboardX look for `torch` in str(type(x))."""
    return type.__repr__(cls).replace("'flowshim.", "'torch.", 1)


type(Tensor).__repr__ = _class_repr  # type: ignore[assignment]
for _kind in (Memory, TensorState, Tensor):
    objects.read_unset_slots_as_none(_kind)
spelling.install()
objects.build_results_as(Tensor, Parameter)
